import json

import pytest

from tests.monitors.files import MIB, MPSTAT_COLUMNS, iostat, mpstat, times, values
from tracker.errors import BadFileError

STAMPS = ["03/15/2024 11:59:59 PM", "03/16/2024 12:00:00 AM"]


@pytest.mark.parametrize(
    "date", ["03/15/2024", "03/15/24", "2024-03-15", "15.03.2024", "15/03/24", "2024年03月15日"]
)
@pytest.mark.parametrize(
    "stamps",
    [
        ("23:59:59", "00:03:00"),
        ("11:59:59 PM", "12:03:00 AM"),
        ("11:59:59 PM EDT", "12:03:00 AM EDT"),
    ],
)
def test_mpstat_passes_midnight_in_any_locale(read, date, stamps):
    reading = read(mpstat([(stamps[0], 75), (stamps[1], 10)], date))
    assert times(reading) == ["2024-03-15 23:59:59", "2024-03-16 00:03:00"]
    assert values(reading, "busy_fraction") == [("cpu", 0.25), ("cpu", 0.9)]
    assert (reading.facts.hosts, reading.warnings) == (["node1"], [])


def test_mpstat_sees_midnight_between_its_header_and_first_row(read):
    assert times(read(mpstat([("00:00:00", 1)], started="23:59:59"))) == ["2024-03-16 00:00:00"]


def test_mpstat_reads_decimal_commas(read):
    text = mpstat([("12:00:00", 99.5)]).replace(".00", ",00").replace(".50", ",50")
    assert values(read(text), "busy_fraction") == [("cpu", 0.005)]


def test_mpstat_counts_neither_averages_nor_nodes_nor_cores_as_the_cpu(read):
    row = "   10.00" + "    0.00" * 8 + "   90.00\n"
    text = mpstat([("12:00:00", 75)]) + f"12:00:00    3{row}"
    text += f"\n12:00:00 {MPSTAT_COLUMNS.replace('CPU', 'NODE')}\n12:00:00  all{row}"
    text += "\n12:00:00  CPU    intr/s\n12:00:00  all   1301.92\n"
    text += f"\nAverage:  {MPSTAT_COLUMNS}\nAverage:  all{row}"
    reading = read(text)
    assert values(reading, "busy_fraction") == [("cpu", 0.25)]
    assert values(reading, "core_busy_fraction") == [("cpu3", 0.1)]
    assert reading.warnings == []


def test_a_date_that_could_be_either_way_round_is_reported(read):
    reading = read(mpstat([("13:00:00", 1)], "03/04/24"))
    assert times(reading) == ["2024-03-04 13:00:00"]
    assert "month first" in reading.warnings[0]


def test_the_next_day_shows_which_number_is_the_day(read):
    reading = read(iostat(["03/04/24 23:59:59", "04/04/24 00:00:00"], {"sda": {"util": 1}}))
    assert times(reading) == ["2024-04-03 23:59:59", "2024-04-04 00:00:00"]


@pytest.mark.parametrize(
    ("key", "value"), [("rMB/s", 2), ("rkB/s", 2048), ("kB_read/s", 2048), ("rsec/s", 4096)]
)
def test_iostat_takes_units_from_its_keys(read, key, value):
    reading = read(iostat(STAMPS, {"sda": {key: value, "util": 50, "r_await": 1.5}}))
    assert values(reading, "read_bytes_per_s") == [("sda", 2 * MIB)] * 2
    assert values(reading, "read_latency_s") == [("sda", 0.0015)] * 2
    assert times(reading) == ["2024-03-15 23:59:59", "2024-03-16 00:00:00"]


def test_iostat_with_an_offset_is_in_utc(read):
    reading = read(iostat(["2024-03-15T10:00:00+0200"], {"sda": {"util": 50}}))
    assert (reading.clock, times(reading)) == ("utc", ["2024-03-15 08:00:00"])


def test_iostat_that_was_killed_and_started_again_keeps_its_samples(read):
    whole = iostat(STAMPS, {"sda": {"util": 50}})
    left_open = whole[: whole.rindex("]", 0, whole.rindex("]"))]
    assert len(values(read(left_open + whole), "busy_fraction")) == 4


@pytest.mark.parametrize("damage", ['"util": fifty', '"util": [50]', '"util": ' + "[" * 100_000])
def test_iostat_with_a_damaged_sample_is_refused(read, damage):
    with pytest.raises(BadFileError, match=r"[Ss]ample"):
        read(iostat(STAMPS, {"sda": {"util": 50}}).replace('"util": 50', damage, 1))


def test_mpstat_json_has_its_date_only_once(read):
    rows = [
        {"timestamp": t, "cpu-load": [{"cpu": "all", "idle": 80}]} for t in ("23:59:59", "00:00:00")
    ]
    reading = read(json.dumps({"sysstat": {"hosts": [{"date": "03/15/24", "statistics": rows}]}}))
    assert values(reading, "busy_fraction") == [("cpu", 0.2)] * 2
    assert times(reading) == ["2024-03-15 23:59:59", "2024-03-16 00:00:00"]
    assert reading.format == "mpstat"


def test_iostat_text_is_named(read):
    text = "Linux 6.1 (n) \t03/15/24 \t_x86_64_\t(2 CPU)\n\n03/15/24 10:00:00\nDevice  tps\nsda 1\n"
    with pytest.raises(BadFileError, match="iostat -o JSON"):
        read(text)
