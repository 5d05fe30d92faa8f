"""What needs no Slurm: the [slurm] table, and launches that only their own notes tell of."""

import pytest
import tomlkit

from tracker.errors import TrackerError
from tracker.sweeps.points import load_sweep
from tracker.sweeps.slurm.attempts import as_sacct, attempts_in
from tracker.sweeps.slurm.controller import QueueRow
from tracker.sweeps.slurm.options import slurm_options


@pytest.fixture
def points(tmp_path):
    def points(**keys):
        (tmp_path / "s.toml").write_text(tomlkit.dumps({"name": "s", "command": "true"} | keys))
        return load_sweep(tmp_path / "s.toml").points

    return points


def test_an_inclusion_adds_to_the_table_and_another_size_is_other_work(points):
    table = {"Partition": ["a", "b"], "--gpus_per_node": 8, "exclusive": True, "requeue": False}
    includes = [
        {"slurm": {"nodes": "{n}"}, "n": 4},
        {"slurm": {"time": 5}},
        {"slurm": {"nodes": 2}},
        {},
    ]
    wide, short, pair, plain = points(slurm=table, include=includes)
    assert slurm_options(wide.settings.slurm, wide.values()).arguments == [
        "--nodes=4",
        "--partition=a,b",
        "--gpus-per-node=8",
        "--exclusive",
        "--no-requeue",
    ]
    assert short.key == plain.key != pair.key and plain.settings.parallel == 100


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"slurm": {"array": "1-4"}}, "leave slurm.array out"),
        ({"slurm": {"nodes": "2-4"}}, "must be one number"),
        ({"slurm": {"N": 2}}, "long names"),
        ({"slurm": {"resubmit": "yes"}}, "must be true"),
        ({"slurm": {"time": "{hours}"}}, "has no value"),
        ({"slurm": {}, "hosts": ["a", "b"]}, "one login node"),
    ],
)
def test_a_wrong_table_is_named(points, keys, message):
    with pytest.raises(TrackerError, match=message):
        points(**keys)


NOTES = """attempt1/row:7|RUNNING|0|90|100|9999|lab|1|n1|cpu=1|
attempt1/earlier_lines:0
attempt1/alive:130
attempt2/row:7|RUNNING|1|140|200|9999|lab|1|n2|cpu=1|
attempt2/earlier_lines:0
attempt2/ended:260
attempt3/row:7|RUNNING|2|261|300|9999|lab|1|n1|cpu=1|
attempt3/earlier_lines:1
attempt3/ended:350
logs/slurm-7.out:1:slurmstepd: error: *** JOB 7 ON n2 CANCELLED AT 2026-01-01T00:00:00 DUE TO PREEMPTION ***
logs/slurm-7.out:2:slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***
""".splitlines()  # noqa: E501


def test_a_job_that_slurm_has_forgotten_is_told_by_its_notes():
    assert as_sacct(attempts_in(NOTES, {"7": None})).splitlines()[1:] == [
        "7|NODE_FAIL|90|100|130||lab|1|n1|cpu=1",
        "7|PREEMPTED|140|200|260||lab|1|n2|cpu=1",
        "7|TIMEOUT|261|300|350||lab|1|n1|cpu=1",
    ]


def test_a_job_that_was_cancelled_in_the_queue_keeps_its_earlier_launches():
    queued = QueueRow.parse("7|CANCELLED|3|351|400|400|lab|1||cpu=1|")
    assert attempts_in(NOTES, {"7": queued}) == attempts_in(NOTES, {"7": None})
