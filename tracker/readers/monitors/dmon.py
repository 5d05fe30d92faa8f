"""`nvidia-smi dmon`: a row for each GPU."""

from tracker.readers.monitors.samples import (
    MIB,
    PERCENT,
    Samples,
    WallClock,
    plain_head,
    plain_lines,
)
from tracker.readers.monitors.smi_columns import (
    header_names,
    is_row,
    measure,
    row_time,
    split_cells,
)
from tracker.readers.reading import Reader, Reading
from tracker.readers.source import SourceFile

_MEASURES = {
    "sm": ("busy_fraction", PERCENT),
    "mem": ("memory_busy_fraction", PERCENT),
    "fb": ("memory_bytes", MIB),
    "pwr": ("power_w", 1),
    "gtemp": ("temperature_c", 1),
    "temp": ("temperature_c", 1),
    "mtemp": ("memory_temperature_c", 1),
    "pclk": ("clock_mhz", 1),
    "mclk": ("memory_clock_mhz", 1),
    "rxpci": ("pcie_received_bytes_per_s", MIB),
    "txpci": ("pcie_sent_bytes_per_s", MIB),
}


def recognises(source: SourceFile) -> bool:
    return _first_header(source) is not None


def read(source: SourceFile) -> list[Reading]:
    samples, clock = Samples(source), WallClock()
    names = _first_header(source) or []
    # Columns are right-aligned, so a last line that is shorter than the one before was cut.
    width = 0
    for number, line in plain_lines(source):
        if not is_row(cells := split_cells(line)):
            names = header_names(line) or names
        elif line[-1].isspace() or 0 < width <= len(line):
            width = len(line.rstrip())
            try:
                _add_row(samples, dict(zip(names, cells, strict=True)), clock)
            except ValueError:
                samples.skip(number)
        else:
            samples.skip(number)
    return [samples.reading()]


def _first_header(source: SourceFile) -> list[str] | None:
    headers = filter(None, map(header_names, plain_head(source, lines=60)))
    return next((h for h in headers if "pid" not in h and _MEASURES.keys() & set(h)), None)


def _add_row(samples: Samples, row: dict[str, str], clock: WallClock) -> None:
    device = f"gpu{int(row['gpu'])}"
    values = {column: measure(cell) for column, cell in row.items() if column in _MEASURES}
    samples.now = row_time(row, clock)
    for column, value in values.items():
        name, scale = _MEASURES[column]
        samples.add(device, name, value, scale)


READER = Reader("nvidia-smi dmon", recognises, read, priority=10)
