import pytest

from tests.monitors.files import (
    BOXED,
    DMON,
    MIB,
    OWN_SAMPLES,
    PMON,
    PMON_HEADER,
    QUERY,
    samples,
    times,
    values,
)
from tests.support import read_file
from tracker.errors import BadFileError
from tracker.readers.monitors import samples as collector


def test_pmon_stores_an_idle_gpu_as_zero_and_a_dash_beside_a_process_as_nothing(read):
    reading = read(PMON)
    assert values(reading, "busy_fraction") == [("gpu0", 0.4), ("gpu1", 0), ("gpu1", 1)]
    assert [value / MIB for _, value in values(reading, "memory_bytes")] == [1000, 0, 2000, 500]
    assert times(reading)[-1] == "2024-03-15 10:00:01"


def test_pmon_adds_up_processes_but_not_two_samples_in_one_second(read):
    rows = [(100, 30), (101, 50), (100, 70), (101, 60)]
    text = "".join(f" 20240315 10:00:00 0 {pid} C {sm} 1 - - 10 python\n" for pid, sm in rows)
    assert values(read(PMON_HEADER + text), "busy_fraction") == [("gpu0", 0.8), ("gpu0", 1)]


def test_a_long_file_gives_the_same_samples_in_packs(read, monkeypatch):
    at_once = samples(read(PMON))
    monkeypatch.setattr(collector, "_ROWS_PER_PACK", 1)
    assert samples(read(PMON)) == at_once


def test_pmon_maps_columns_by_its_header(read):
    reading = read("# gpu pid type fb ccpm sm mem command\n  3 9 C 800 0 25 5 python\n")
    assert values(reading, "busy_fraction") == [("gpu3", 0.25)]
    assert values(reading, "memory_bytes") == [("gpu3", 800 * MIB)]


@pytest.mark.parametrize("measures", ["25 5 - - 800", "25 5 - - - - 800", "25 5 - - - - 800 0"])
def test_pmon_without_a_header_knows_old_and_new_drivers(read, measures):
    reading = read(f" 20240315 10:00:00 0 9 C {measures} python\n")
    assert values(reading, "busy_fraction") == [("gpu0", 0.25)]
    assert values(reading, "memory_bytes") == [("gpu0", 800 * MIB)]


def test_dmon_has_rounds_but_no_times(read):
    reading = read(DMON)
    assert values(reading, "power_w") == [("gpu0", 250), ("gpu1", 55), ("gpu0", 300), ("gpu1", 56)]
    busy = [row for row in samples(reading) if row["name"] == "busy_fraction"]
    assert [(row["sample"], row["value"], row["sampled_at"]) for row in busy] == [
        (1, 0.9, None),
        (1, 0, None),
        (2, 0.1, None),
    ]
    assert "no times" in reading.warnings[0]


def test_dmon_with_times_of_day_passes_midnight(read):
    reading = read("#Time gpu sm\n#HH:MM:SS Idx %\n 23:59:59 0 10\n 00:00:00 0 20\n")
    assert reading.last_ns - reading.first_ns == 10**9


def test_query_csv_drops_units_and_leaves_gaps(read):
    reading = read(QUERY, "gpu@node-7.lab.csv")
    assert values(reading, "busy_fraction") == [("gpu0", 0.57), ("gpu1", 0), ("gpu0", 1)]
    assert values(reading, "power_w") == [("gpu0", 61.5), ("gpu0", 70.25), ("gpu1", 9.75)]
    assert times(reading)[0] == "2024-03-15 10:00:00.100000"
    assert reading.facts.hosts == ["node-7.lab"]


def test_query_csv_in_utf16_without_units_or_last_line_end(read, tmp_path):
    text = QUERY.replace(" %,", ",").replace(" MiB,", ",").replace(" W\n", "\n").rstrip()
    (tmp_path / "windows.csv").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    (reading,) = read_file(tmp_path / "windows.csv")
    for name in ("busy_fraction", "memory_bytes", "power_w"):
        assert values(reading, name) == values(read(QUERY), name)


@pytest.mark.parametrize(
    ("gpus", "period_ms"), [(1, 1000), (1, 100), (2, 1000), (4, 100), (8, 5000)]
)
def test_query_csv_without_an_index_counts_gpus_by_its_times(read, gpus, period_ms):
    text = "timestamp, utilization.gpu [%]\n"
    for round_ in range(6):
        for gpu in range(gpus):
            text += f"2024/03/15 10:00:{(round_ * period_ms + gpu * 3) / 1000:06.3f}, {gpu}0 %\n"
    assert values(read(text), "busy_fraction") == [(f"gpu{n}", n / 10) for n in range(gpus)] * 6


def test_query_csv_tells_gpus_apart_by_uuid_and_skips_driver_errors(read):
    reading = read(
        "uuid, utilization.gpu [%]\nGPU-b, 1 %\nNo devices were found\nGPU-a, 2 %\nGPU-b, 3 %\n"
    )
    assert values(reading, "busy_fraction") == [("gpu0", 0.01), ("gpu1", 0.02), ("gpu0", 0.03)]
    assert "line 3" in reading.warnings[0]


def test_query_csv_without_a_header_says_so(read):
    with pytest.raises(BadFileError, match="no header"):
        read(QUERY.split("\n", 1)[1])


def test_the_boxed_table_gives_utilisation_and_not_the_fan(read):
    assert {row["name"]: row["value"] for row in samples(read(BOXED))} == {
        "busy_fraction": 0.83,
        "memory_bytes": 1764 * MIB,
        "memory_total_bytes": 15109 * MIB,
        "power_w": 66,
        "temperature_c": 45,
    }


def test_the_warehouses_own_csv_is_in_utc(read):
    reading = read(OWN_SAMPLES, "monitors.csv")
    assert (reading.clock, reading.facts.hosts) == ("utc", ["node1"])
    assert values(reading, "busy_fraction") == [("gpu0", 0.75), ("gpu0", 0.25)]
    assert times(reading) == ["2024-03-15 10:00:00", "2024-03-15 10:00:01.500000"]


@pytest.mark.parametrize(
    "line",
    ["nvidia-smi --query-gpu=timestamp,index,utilization.gpu,memory.used -l 1", '"memory.used",'],
)
def test_a_script_that_names_the_fields_is_no_monitor(tmp_path, line):
    (tmp_path / "start").write_text(f"{line}\nsleep 1\n")
    assert read_file(tmp_path / "start") == []
