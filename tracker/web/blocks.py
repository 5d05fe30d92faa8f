"""What a page is made of. The server and the report render the same blocks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

Figure: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Cell:
    text: str
    link: str | None = None
    is_number: bool = False
    # A run's status or the like, which is drawn as a label.
    is_badge: bool = False


@dataclass
class Grid:
    columns: Sequence[str | Cell]
    rows: Sequence[Sequence[Cell]]
    title: str = ""
    note: str = ""
    # Shown only after a click on its title.
    is_folded: bool = False

    def numeric_columns(self) -> list[bool]:
        return [any(row[i].is_number for row in self.rows) for i in range(len(self.columns))]


@dataclass
class Pairs:
    pairs: Sequence[tuple[str, Cell]]
    title: str = ""
    is_folded: bool = False


@dataclass
class Sentences:
    sentences: Sequence[str]
    are_warnings: bool = False


@dataclass
class Chart:
    figure: Figure
    title: str = ""
    note: str = ""
    is_wide: bool = True
    # Where a zoom fetches the figure again in more detail.
    source: str | None = None


@dataclass
class Listing:
    text: str
    title: str


@dataclass
class Empty:
    """Stands where there is nothing to show, and names the command that would fill it."""

    message: str
    command: str = ""


@dataclass
class Choice:
    """A menu that sets one parameter of the address. Options map a value to its label."""

    label: str
    parameter: str
    options: dict[str, str]
    chosen: str


Block: TypeAlias = Grid | Pairs | Sentences | Chart | Listing | Empty


@dataclass
class Section:
    title: str
    blocks: Sequence[Block]
    note: str = ""
    choices: Sequence[Choice] = ()


@dataclass
class Page:
    title: str
    sections: Sequence[Section]
    # Leads up to the title, as a run's experiment does.
    parent: Cell | None = None
    figures: Sequence[tuple[str | Cell, Cell]] = ()
    actions: Sequence[Cell] = ()
    choices: Sequence[Choice] = ()
