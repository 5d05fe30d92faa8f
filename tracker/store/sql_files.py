"""The files in `sql/`, and the documentation in their headers."""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path

SQL_FOLDER = Path(__file__).parent.parent / "sql"

RUN_COLUMNS = {
    "run_id": "the run's permanent id.",
    "experiment": "the experiment's name.",
    "version": "the experiment's version; 0 for runs without a spec.",
    "run": "the run's name, unique within its version.",
}

_COLUMN_LINE = re.compile(r"^-- ([a-z][a-z0-9_]*): ", re.MULTILINE)


@dataclass(frozen=True)
class SqlFile:
    name: str
    text: str
    description: str
    columns: dict[str, str]

    @property
    def is_public(self) -> bool:
        return not self.name.startswith("_")


def read_sql_file(path: Path) -> SqlFile:
    """The header is a description, then a `-- column: meaning` line for each column."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    header = "\n".join(itertools.takewhile(lambda line: line.startswith("--"), text.splitlines()))
    description, *pieces = _COLUMN_LINE.split(header)
    columns = dict(zip(pieces[::2], map(_prose, pieces[1::2]), strict=True))
    return SqlFile(path.stem, text, _prose(description), columns)


def sql_files(kind: str) -> list[SqlFile]:
    """Tracker's own `views` or `macros`."""
    return [read_sql_file(path) for path in sorted((SQL_FOLDER / kind).glob("*.sql"))]


def _prose(comment: str) -> str:
    return " ".join(re.sub(r"^--", "", comment, flags=re.MULTILINE).split())
