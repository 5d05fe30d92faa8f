from datetime import UTC, datetime

import pytest

from tests.support import read_file
from tracker.readers.sacct import expand_hosts

HEADER = "JobID|JobName|Partition|State|ExitCode|Submit|Start|End|NodeList|AllocTRES"
TRES = "billing=8,cpu=64,gres/gpu:h100=16,gres/gpu=16,mem=1T,node=2"
DAY = "2026-03-02T"
ROWS = [
    f"41|wörk|gpu|PREEMPTED|0:0|{DAY}08:00:00|{DAY}09:00:00|{DAY}09:10:00|g[09-10]|{TRES}",
    f"41.batch|batch||CANCELLED|0:15|{DAY}09:00:00|{DAY}09:00:00|{DAY}09:10:02|g09|cpu=32",
    f"41|wörk|gpu|COMPLETED|0:0|{DAY}09:10:05|{DAY}11:00:00|{DAY}11:30:00|g[09-10]|{TRES}",
    f"42_3|b|cpu|CANCELLED by 1000|0:9|{DAY}08:00:00|{DAY}08:01:00|{DAY}08:02:00|c1|cpu=1",
    f"42_[4-9]|b|cpu|PENDING|0:0|{DAY}08:00:00|Unknown|Unknown|None assigned|",
    f"43|c|cpu|CANCELLED by 0|0:0|{DAY}08:00:00|{DAY}08:05:00|{DAY}08:05:00|None assigned|",
]


def at(time):
    return int(datetime.fromisoformat(DAY + time).replace(tzinfo=UTC).timestamp()) * 10**9


def aligned(lines, widths):
    """As sacct pads and cuts: by bytes."""

    def fitted(cell, width):
        cell = cell.encode()
        return (cell if len(cell) <= width else cell[: width - 1] + b"+").rjust(width).decode()

    header, *rows = (" ".join(map(fitted, line.split("|"), widths)) + " " for line in lines)
    return [header, " ".join("-" * width for width in widths), *rows]


@pytest.fixture
def read(tmp_path):
    def read(*lines):
        (tmp_path / "jobs.txt").write_text("\n".join(lines) + "\n")
        return read_file(tmp_path / "jobs.txt")

    return read


@pytest.mark.parametrize(
    "lines",
    [
        [HEADER, *ROWS],
        [line + "|" for line in [HEADER, *ROWS]],
        ["$ sacct -D", HEADER.upper(), "", *ROWS],
        [line.replace("|", ";") for line in [HEADER, *ROWS]],
        ['"' + line.replace("|", '"|"') + '"' for line in [HEADER, *ROWS]],
        [HEADER, *(row.replace("wörk", 'a|"b') for row in ROWS)],
        aligned([HEADER, *ROWS], [12, 10, 10, 10, 8, 19, 19, 19, 15, 70]),
    ],
)
def test_each_launch_is_a_reading(read, lines):
    first, second, task = readings = read(*lines)
    assert [(r.role, r.job_id, r.cause, r.facts.status, r.facts.exit_status) for r in readings] == [
        ("accounting", "41", "preempted", "failed", None),
        ("accounting", "41", None, "finished", 0),
        ("accounting", "42_3", "cancelled", "failed", 137),
    ]
    times = (first.submitted_ns, first.first_ns, first.last_ns)
    assert times == (at("08:00:00"), at("09:00:00"), at("09:10:00")) and first.clock == "local"
    facts = second.facts
    assert (facts.hosts, facts.instance_count, facts.partition) == (["g09", "g10"], 2, "gpu")
    assert (facts.gpus, facts.gpu_name, task.facts.gpus, first.warnings) == (16, "h100", None, [])


def test_what_an_aligned_table_cuts_short_is_unknown(read):
    row = f"41|a|gpu-very-long|OUT_OF_MEMORY|0:125|||{DAY}09:10:00|g[01-04,07,19-22]|gres/gpu=128"
    lines = [HEADER.replace("Start", "Elapsed"), row.replace("|||", "||1-00:10:00|")]
    (reading,) = read(
        *aligned([*lines, "1234567890_123|b|||||||"], [12, 10, 10, 10, 8, 19, 19, 19, 15, 11])
    )
    facts = reading.facts
    assert (facts.partition, facts.hosts, facts.gpus, facts.exit_status) == (None,) * 4
    assert reading.cause == "out_of_memory" and reading.first_ns == at("09:00:00") - 86400 * 10**9
    assert "AllocTRES, NodeList, Partition" in reading.warnings[0]
    assert "1 row without a whole job id" in reading.warnings[1]


def test_a_running_job_lasts_until_it_was_listed_and_epoch_times_are_utc(read):
    (reading,) = read("JobID|State|Start|End|ElapsedRaw", "7|RUNNING|1772442000|Unknown|90")
    assert (reading.clock, reading.facts.status) == ("utc", "running")
    assert (reading.first_ns, reading.last_ns) == (at("09:00:00"), at("09:01:30"))


def test_the_default_columns_give_a_state_and_advice(read):
    (reading,) = read("JobID|Partition|State|ExitCode", "7|gpu|TIMEOUT|0:0")
    assert (reading.cause, reading.first_ns) == ("time_limit", None)
    assert "does not say when" in reading.warnings[0]


def test_a_table_of_metrics_with_a_job_id_is_not_accounting(read):
    readings = read("job_id,state,elapsed,step,loss", "7,ok,1,1,0.5", "7,ok,2,2,0.4")
    assert "accounting" not in {reading.role for reading in readings}


def test_lists_of_hosts():
    assert expand_hosts("r[1-2]n[08-09,11],login") == [
        *(f"r{rack}n{node}" for rack in "12" for node in ("08", "09", "11")),
        "login",
    ]
    assert len(expand_hosts("n[0-99999999999]")) < 5000
