"""Streams a console log past the grammars."""

import re
from collections.abc import Iterator

from tracker.readers.logs.console.deepspeed import DeepSpeed
from tracker.readers.logs.console.described import described_grammars, is_named_in_settings
from tracker.readers.logs.console.dlio import Dlio
from tracker.readers.logs.console.dtfm import DtFm
from tracker.readers.logs.console.epoch_text import EpochText
from tracker.readers.logs.console.grammar import Grammar, Line, following
from tracker.readers.logs.console.hugging_face import HuggingFace
from tracker.readers.logs.console.keras import Keras
from tracker.readers.logs.console.megatron import Megatron
from tracker.readers.logs.console.mixing import mixed
from tracker.readers.logs.console.mlperf import MlPerf
from tracker.readers.logs.documents import NOT_A_LOG
from tracker.readers.logs.run import LogRun
from tracker.readers.printed import without_colours
from tracker.readers.reading import Reader, Reading
from tracker.readers.source import SourceFile

# The most exact account of a run comes first.
GRAMMARS: list[type[Grammar]] = [
    MlPerf,
    Dlio,
    Megatron,
    EpochText,
    Keras,
    HuggingFace,
    DtFm,
    DeepSpeed,
]

# Output can open with any amount of shell chatter, so files with these names are read to the end.
LOG_NAME = re.compile(r"\.(log|out|err|txt|[oe]\d+)\b|^(std(out|err)|log|output)\b", re.I)
JSON_DOCUMENT = re.compile(r'\s*(\[\s*)?\{\s*"')
# From srun, torchrun, mpirun and pdsh: `3: `, `[rank3]:`, `[1,3]<stdout>:`, `node-7: `.
LAUNCHER_PREFIX = re.compile(
    r"(?:[a-z][\w.-]*\d[\w.-]*: +|\d+(?:\.\d+){3}: +)?"
    r"(?:(\d{1,6}): |\[(?:rank|default)?(\d{1,6})\]:?|\[\d+,(\d{1,6})\]<std(?:out|err)>:)?\s*"
)
CRASHES = ("Traceback (most recent call last)", "CUDA out of memory", "Segmentation fault")
BATCH_CHARACTERS = 2**16


def recognises(source: SourceFile) -> bool:
    head = source.head_text
    if not head or "\0" in head[:1024] or NOT_A_LOG.search(source.path.name):
        return False
    if LOG_NAME.search(source.path.name) or is_named_in_settings(source):
        return True
    if JSON_DOCUMENT.match(head) and '"time_ms"' not in head:
        return False
    grammars = _grammars(source)
    _Listener(grammars).hear(head.splitlines(keepends=True))
    return any(grammar.runs() for grammar in grammars)


def read(source: SourceFile) -> list[Reading]:
    grammars = _grammars(source)
    listener = _Listener(grammars)
    for batch in listener.batches(source):
        listener.hear(batch)
    runs = mixed([grammar.runs() for grammar in grammars])
    _mark_crashes(runs, listener.crashes)
    if runs:
        runs[-1].warnings += listener.warnings
    if len(runs) > 1:
        for run in runs:
            run.job = None
    return [run.reading() for run in runs]


def _grammars(source: SourceFile) -> list[Grammar]:
    return described_grammars(source) + [grammar(source) for grammar in GRAMMARS]


class _Listener:
    def __init__(self, grammars: list[Grammar]) -> None:
        self._grammars = grammars
        self._lines_heard = 0
        self.crashes: list[int] = []
        self.warnings: list[str] = []

    def batches(self, source: SourceFile) -> Iterator[list[str]]:
        batch, size = [], 0
        try:
            for text in source.lines():
                batch.append(text)
                size += len(text)
                if size > BATCH_CHARACTERS:
                    yield batch
                    batch, size = [], 0
        except EOFError:
            self.warnings.append("The compressed file is cut off. What came before is kept.")
        yield batch

    def hear(self, batch: list[str]) -> None:
        """Searching a whole batch first spares most lines from being looked at one by one."""
        # Output that was copied from a web page has no-break spaces.
        batch = [text.replace("\xa0", " ") for text in batch]
        joined = "".join(batch)
        first = self._lines_heard + 1
        for grammar in self._grammars:
            for index in _holding(grammar.triggers, batch, joined):
                line = _cleaned(first + index, batch[index])
                if batch[index].endswith("\n") or grammar.is_whole(line.text):
                    grammar.hear(line)
                elif not self.warnings and line.text[-1:].isdigit():
                    self.warnings.append(
                        f"Line {line.number} may be cut off, so it was left out. "
                        "If it is whole, end it with a newline."
                    )
        self.crashes += [first + index for index in _holding(CRASHES, batch, joined)]
        self._lines_heard += len(batch)


def _holding(triggers: tuple[str, ...], batch: list[str], joined: str) -> list[int]:
    present = [trigger for trigger in triggers if trigger in joined]
    return sorted({i for trigger in present for i, text in enumerate(batch) if trigger in text})


def _cleaned(number: int, text: str) -> Line:
    text = without_colours(text)
    as_printed = text.rstrip()
    text = text.strip(" \t\r\n\b\0\ufeff")
    prefix = LAUNCHER_PREFIX.match(text)
    assert prefix
    rank = int(prefix[prefix.lastindex]) if prefix.lastindex else None
    return Line(number, text[prefix.end() :], rank, as_printed)


def _mark_crashes(runs: list[LogRun], crashes: list[int]) -> None:
    for run, lines in zip(runs, following(runs, zip(crashes, crashes, strict=True)), strict=True):
        if run.facts.status != "finished" and lines and lines[-1] > run.last_line:
            run.facts.status = "failed"


READER = Reader("console-log", recognises, read, priority=-10)
