"""Streams a console log past every format, and gives a reading for each launch in it."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tracker.readers.logs import metric_lines
from tracker.readers.logs.console.any_trainer import AnyTrainer, AnyTrainerByEpoch
from tracker.readers.logs.console.blocks import Block, Line, chunks, is_utf8
from tracker.readers.logs.console.deepspeed import DeepSpeed
from tracker.readers.logs.console.described import Described, descriptions_for, is_named_in_settings
from tracker.readers.logs.console.descriptions import known_trainers
from tracker.readers.logs.console.dlio import Dlio
from tracker.readers.logs.console.dtfm import DtFm
from tracker.readers.logs.console.endings import endings_in
from tracker.readers.logs.console.epoch_text import EpochText
from tracker.readers.logs.console.grammar import Grammar
from tracker.readers.logs.console.hugging_face import HuggingFace
from tracker.readers.logs.console.keras import Keras
from tracker.readers.logs.console.megatron import Megatron
from tracker.readers.logs.console.mixing import mixed
from tracker.readers.logs.console.mlperf import MlPerf
from tracker.readers.logs.console.stamps import stamps_of
from tracker.readers.logs.console.step_lines import StepLines
from tracker.readers.logs.console.surroundings import Surroundings
from tracker.readers.logs.documents import NOT_A_LOG
from tracker.readers.logs.run import LogRun
from tracker.readers.reading import Reader, Reading
from tracker.readers.source import Bookmark, SourceFile

# The most exact account of a launch comes first. Step lines rank between these two lists.
ABOVE_STEP_LINES: list[type[Grammar]] = [MlPerf, Dlio]
BELOW_STEP_LINES: list[type[Grammar]] = [EpochText, Keras, HuggingFace, DtFm, DeepSpeed]

# Output can open with any amount of shell chatter, so files with these names are read to the end.
LOG_NAME = re.compile(r"\.(log|out|err|txt|[oe]\d+)\b|^(std(out|err)|log|output)\b", re.I)
JSON_DOCUMENT = re.compile(r'\s*(\[\s*)?\{\s*"')
BINARY = re.compile(r"[\x01-\x06\x0e-\x1a]")
# Every format has one of these, which spares most other files a closer look.
LOG_WORDS = re.compile(r"(?i)loss|epoch|iter|step|time_ms|DLIO|world.size|batch size|reward")
# Changes whenever a bookmark's state does.
STATE_VERSION = 1


def recognises(source: SourceFile) -> bool:
    head = source.head_text
    if not head or NOT_A_LOG.search(source.path.name):
        return False
    if LOG_NAME.search(source.path.name) or is_named_in_settings(source):
        # Network file systems leave NULs where two hosts appended at once.
        return "\0" not in head[:1024] or not BINARY.search(head[:1024])
    if "\0" in head[:1024] or (JSON_DOCUMENT.match(head) and '"time_ms"' not in head):
        return False
    if not LOG_WORDS.search(head) and not descriptions_for(source):
        return False
    listener = _Listener(source)
    whole, ending, rest = head.rpartition("\n")
    for text in filter(None, (whole + ending, rest)):
        listener.hear(text.encode())
    return bool(listener.runs())


def read(source: SourceFile) -> list[Reading]:
    listener = _Listener(source)
    if source.bookmark and not listener.restore(source.bookmark):
        return []
    has_more = listener.hear_piece()
    if listener.must_start_again():
        return []
    bookmark = listener.bookmark(has_more)
    runs = listener.runs()
    if not runs:
        return []
    runs = listener.surroundings.complete(runs)
    runs[-1].warnings += listener.warnings
    readings = [run.reading() for run in runs]
    if bookmark:
        bookmark.state["surroundings"] = listener.surroundings.state()
        readings[-1].bookmark = bookmark
    return readings


class _Listener:
    """Holds every format's view of one file.

    Of the formats with step lines, the first that finds steps is the file's. A file gets bookmarks
    if no grammar finds anything beside it.
    """

    def __init__(self, source: SourceFile) -> None:
        self._source = source
        own = descriptions_for(source)
        self._own_grammars: list[list[Grammar]] = [
            [Described(source, each)] for each in own if not each.step_line
        ]
        self._own_formats = [StepLines(each) for each in own if each.step_line]
        self._formats = [
            *self._own_formats,
            Megatron(),
            *map(StepLines, known_trainers()),
        ]
        # A file of JSON lines has a reader of its own, which is asked later.
        if not metric_lines.READER.recognises(source):
            self._formats += [AnyTrainer(), AnyTrainerByEpoch()]
        # For each kind, those that a kill has ended and then the one that listens.
        self._grammars = {kind: [kind(source)] for kind in ABOVE_STEP_LINES + BELOW_STEP_LINES}
        self.surroundings = Surroundings()
        self.warnings: list[str] = []
        self._offset = self._lines = 0
        self._restored: StepLines | None = None
        self._used_cut_line = self._is_cut_off = False
        self._is_mixed = False

    def restore(self, bookmark: Bookmark) -> bool:
        # Reading changes the state, and the caller may use the bookmark again.
        state = json.loads(json.dumps(bookmark.state))
        if state.get("version") != STATE_VERSION or state["settings"] != self._settings():
            return False
        self._restored = next((f for f in self._formats if f.name == state["format"]), None)
        if not self._restored:
            return False
        self._restored.restore(state["steps"])
        self.surroundings = Surroundings(state["surroundings"])
        self._offset, self._lines = bookmark.offset, state["lines"]
        return True

    def hear_piece(self) -> bool:
        """Reads on to the end or to a place for a bookmark. True if it stopped for the latter."""
        enough = self._offset + self._source.piece_bytes
        for chunk in self._chunks():
            if self._offset >= enough and self._can_pause():
                return True
            self.hear(chunk)
        return False

    def hear(self, chunk: bytes) -> None:
        block = Block(chunk, self._lines + 1)
        stamps, endings = stamps_of(block), endings_in(block)
        formats = self._listening_formats()
        if block.is_cut:
            # Using the line costs the bookmark, which is no loss while the file is short.
            is_short = self._offset <= self._source.piece_bytes // 16 or not self._can_pause()
            line = block.line(0)
            found = self._format()
            if not is_short or (found and not found.is_whole(line)):
                self._warn_of_cut(line)
                if self._can_pause():
                    return
            formats = [each for each in formats if each.is_whole(line)]
            self._used_cut_line = True
        for each in formats:
            each.read(block, stamps, endings)
        kills = [ending.line for ending in endings if ending.is_kill]
        for grammars in self._listening_grammars():
            self._tell(grammars, block, kills)
        self.surroundings.add(block, stamps, endings)
        self._offset, self._lines = self._offset + len(chunk), self._lines + len(block)

    def must_start_again(self) -> bool:
        """Whether another format has turned up since the bookmark, while the file is short."""
        if not self._restored:
            return False
        if self._format() is self._restored and not self._has_other_runs():
            return False
        assert self._source.bookmark
        if self._source.bookmark.offset < self._source.piece_bytes:
            return True
        self.warnings.append(
            f"Lines of a second format begin far into this {self._restored.name} log, "
            "and were left out. To keep them, put them in a file of their own."
        )
        self._formats = [self._restored]
        self._own_grammars, self._grammars, self._is_mixed = [], {}, False
        return False

    def bookmark(self, has_more: bool) -> Bookmark | None:
        found = self._format()
        if not found or self._used_cut_line or self._is_cut_off or not self._can_pause():
            return None
        state = {
            "version": STATE_VERSION,
            "settings": self._settings(),
            "format": found.name,
            "lines": self._lines,
            "steps": found.state(),
        }
        return Bookmark(self._offset, json.loads(json.dumps(state)), has_more)

    def runs(self) -> list[LogRun]:
        found = self._format()
        own = [grammar.runs() for (grammar,) in self._own_grammars]
        above, below = map(self._runs_of, (ABOVE_STEP_LINES, BELOW_STEP_LINES))
        if isinstance(found, AnyTrainer) and any([*own, *above, *below[:-1]]):
            # It would take their lines for its own.
            found = None
        stepped = found.runs() if found else []
        if not stepped and not any([*own, *above, *below]):
            stepped = next(filter(None, (each.runs() for each in self._formats)), [])
        if found in self._own_formats:
            return mixed([stepped, *own, *above, *below])
        return mixed([*own, *above, stepped, *below])

    def _runs_of(self, kinds: list[type[Grammar]]) -> list[list[LogRun]]:
        heard = {type(grammars[0]): grammars for grammars in self._listening_grammars()}
        found = [[run for each in heard.get(kind, ()) for run in each.runs()] for kind in kinds]
        for run in (run for runs in found if len(runs) > 1 for run in runs):
            # The files beside it cannot belong to all of them.
            run.job = None
        return found

    def _format(self) -> StepLines | None:
        return next((each for each in self._formats if each.has_steps), None)

    def _listening_formats(self) -> list[StepLines]:
        found = self._format()
        return self._formats[: self._formats.index(found) + 1] if found else self._formats

    def _listening_grammars(self) -> list[list[Grammar]]:
        # Megatron reads DeepSpeed's lines itself.
        unheard = DeepSpeed if isinstance(self._format(), Megatron) else None
        built_in = [each for kind, each in self._grammars.items() if kind is not unheard]
        return self._own_grammars + built_in

    def _has_other_runs(self) -> bool:
        grammars = (grammar for each in self._listening_grammars() for grammar in each)
        self._is_mixed = self._is_mixed or any(grammar.has_runs() for grammar in grammars)
        return self._is_mixed

    def _can_pause(self) -> bool:
        found = self._format()
        if not found or not found.can_pause or not is_utf8(self._source):
            return False
        return self._restored is not None or not self._has_other_runs()

    def _tell(self, grammars: list[Grammar], block: Block, kills: list[int]) -> None:
        kills = kills[::-1] if grammars[-1].ends_at_kill else []
        for line in grammars[-1].lines_in(block):
            while kills and kills[-1] < line.number:
                kills.pop()
                grammars.append(type(grammars[-1])(self._source))
            if not block.is_cut or grammars[-1].is_whole(line.text):
                grammars[-1].hear(line)
            else:
                self._warn_of_cut(line)
        if kills:
            grammars.append(type(grammars[-1])(self._source))

    def _warn_of_cut(self, line: Line) -> None:
        found = self._format()
        if not self.warnings and (line.text[-1:].isdigit() or (found and found.statement_in(line))):
            self.warnings.append(
                f"Line {line.number} may be cut off, so it was left out. "
                "If it is whole, end it with a newline."
            )

    def _chunks(self) -> Iterator[bytes]:
        try:
            yield from chunks(self._source, self._offset)
        except EOFError:
            self.warnings.append("The compressed file is cut off. What came before is kept.")
            self._is_cut_off = True

    def _settings(self) -> Any:
        return repr(self._source.settings.get("log_formats"))


READER = Reader("console-log", recognises, read, priority=-10)
