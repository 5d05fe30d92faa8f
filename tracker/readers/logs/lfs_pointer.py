"""A log that was cloned without Git LFS holds only a pointer to its contents."""

import re

from tracker.errors import BadFileError
from tracker.readers.reading import Reader, Reading
from tracker.readers.source import SourceFile

LOG_NAME = re.compile(r"trainer_state|tfevents|metrics|^result_|\.(log|out)$")


def recognises(source: SourceFile) -> bool:
    is_pointer = source.head.startswith(b"version https://git-lfs.")
    return is_pointer and LOG_NAME.search(source.path.name) is not None


def read(source: SourceFile) -> list[Reading]:
    raise BadFileError("It is a Git LFS pointer, not the log. Run `git lfs pull` and ingest again.")


READER = Reader("lfs-pointer", recognises, read, priority=20)
