"""Turns what one line was found to say into columns for all the lines of its shape."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from tracker.readers.logs.columns import Column
from tracker.readers.logs.console.blocks import Block, Line, Shape
from tracker.readers.logs.console.pairs import Pair, Quantity, Span

# Where a line lies in training. `batch` counts within an epoch, of `batches`.
COUNTERS = ("step", "planned", "epoch", "planned_epochs", "batch", "batches")
_CLOCK_WEIGHTS = (86_400, 3600, 60, 1)
_LARGEST_COUNT = 2**53


class Statement(NamedTuple):
    """What a line says. Spans are in `Line.as_printed`."""

    # It reports that a step was trained. Otherwise its values go with the latest step.
    is_step: bool
    counters: Mapping[str, Quantity]
    pairs: Sequence[Pair]
    # Text beside the pairs' own names that went into them.
    name_spans: Sequence[Span] = ()


ReadLine: TypeAlias = Callable[[Line], Statement | None]


class FieldValues(NamedTuple):
    rows: Column
    values: Column

    def within(self, begin: int, end: int) -> "FieldValues":
        chosen = slice(*self.rows.searchsorted([begin, end]))
        return FieldValues(self.rows[chosen], self.values[chosen])


class Columns(NamedTuple):
    """A block's statements. `is_step` and the counters have a value for every row."""

    is_step: Column
    counters: dict[str, Column]
    series: dict[str, FieldValues]


class _Number(NamedTuple):
    tokens: range
    quantity: Quantity

    def values(self, block: Block, rows: Column) -> Column:
        import numpy as np

        if not self.tokens:
            return np.full(len(rows), self.quantity.value)
        values = first = block.numbers(rows, self.tokens[0])
        if (count := len(self.tokens)) > 1:
            weights = [1000.0**power for power in reversed(range(min(count, 99)))]
            weights = list(_CLOCK_WEIGHTS[-count:]) if self.quantity.is_clock else weights
            parts = zip(self.tokens, weights, strict=False)
            values = np.copysign(sum(abs(block.numbers(rows, t)) * w for t, w in parts), first)
        if (self.quantity.times, self.quantity.over) == (1, 1):
            return values
        return values * self.quantity.times / self.quantity.over


class _Layout(NamedTuple):
    is_step: bool
    counters: dict[str, _Number]
    values: dict[str, _Number]
    # The numbers within names, as in `top5`, by token. Lines that differ here have another layout.
    in_names: dict[int, float]


class Layouts:
    """Remembers, for each shape, which of its numbers mean what."""

    MOST_REMEMBERED = 20_000

    def __init__(self) -> None:
        self._known: dict[bytes, _Layout | None] = {}

    def columns(self, block: Block, shapes: Sequence[Shape], read: ReadLine) -> Columns | None:
        """`read` is not kept, since a cycle with its owner would hold on to each piece's rows."""
        import numpy as np

        if len(self._known) > self.MOST_REMEMBERED:
            self._known.clear()
        groups = [group for shape in shapes for group in self._groups(block, shape, read)]
        if not groups:
            return None
        is_step = np.zeros(len(block), bool)
        counters = {name: np.full(len(block), np.nan) for name in COUNTERS}
        pieces: dict[str, list[FieldValues]] = defaultdict(list)
        with np.errstate(all="ignore"):
            for layout, rows in groups:
                is_step[rows] = layout.is_step
                for name, number in layout.counters.items():
                    counts = number.values(block, rows)
                    is_sound = (counts >= 0) & (counts < _LARGEST_COUNT)
                    is_sound &= (counts % 1 == 0) | (name == "epoch")
                    counters[name][rows] = np.where(is_sound, counts, np.nan)
                for name, number in layout.values.items():
                    pieces[name].append(FieldValues(rows, number.values(block, rows)))
        return Columns(is_step, counters, {name: _joined(each) for name, each in pieces.items()})

    def _groups(
        self, block: Block, shape: Shape, read: ReadLine
    ) -> Iterator[tuple[_Layout, Column]]:
        import numpy as np

        key = block.shapes[shape]
        if key not in self._known:
            self._known[key] = self._layout(block, block.example(shape), read)
        if not (layout := self._known[key]):
            return
        rows = block.rows_of(shape)
        while layout and layout.in_names:
            found = np.nan_to_num(block.numbers(rows[:, None], list(layout.in_names)))
            fits = (found == list(layout.in_names.values())).all(axis=1)
            yield layout, rows[fits]
            if not len(rows := rows[~fits]):
                return
            layout = self._layout(block, block.line(rows[0]), read)
        if layout:
            yield layout, rows

    def _layout(self, block: Block, line: Line, read: ReadLine) -> _Layout | None:
        import numpy as np

        row = line.number - block.first_line
        if not (statement := read(line)):
            return None

        def numbers(quantities: Mapping[str, Quantity]) -> dict[str, _Number]:
            tokens = block.tokens_within(line, [quantity.span for quantity in quantities.values()])
            return dict(zip(quantities, map(_Number, tokens, quantities.values()), strict=True))

        values: dict[str, Quantity] = {}
        for pair in statement.pairs:
            values.setdefault(pair.name, pair.quantity)
        spans = [*statement.name_spans, *(pair.name_span for pair in statement.pairs)]
        tokens = [token for each in block.tokens_within(line, spans) for token in each]
        in_names = {token: float(np.nan_to_num(block.numbers(row, token))) for token in tokens}
        return _Layout(statement.is_step, numbers(statement.counters), numbers(values), in_names)


def _joined(pieces: list[FieldValues]) -> FieldValues:
    import numpy as np

    if len(pieces) == 1:
        return pieces[0]
    rows, values = map(np.concatenate, zip(*pieces, strict=True))
    order = rows.argsort(kind="stable")
    return FieldValues(rows[order], values[order])
