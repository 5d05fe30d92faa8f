import pytest

import tracker

TWO_RUNS = """
    for name in ("first", "second"):
        with tracker.start_run(name=name) as run:
            run.log({"loss": 1})
"""


@pytest.mark.parametrize(
    ("rank_variable", "job"),
    [
        ("RANK", {"WORLD_SIZE": "2", "TORCHELASTIC_RUN_ID": "none", "MASTER_PORT": "29500"}),
        ("SLURM_PROCID", {"SLURM_NTASKS": "2", "SLURM_JOB_ID": "7"}),
        ("OMPI_COMM_WORLD_RANK", {"PMIX_NAMESPACE": "job@1"}),
    ],
)
def test_ranks_meet_and_a_reused_job_id_starts_afresh(rank_variable, job, script, ask, monkeypatch):
    for name, value in job.items():
        monkeypatch.setenv(name, value)
    for _launch in range(2):
        for rank in "10":
            monkeypatch.setenv(rank_variable, rank)
            script(TWO_RUNS).wait()
    assert ask("select list(rank order by rank) from metrics group by run_id") == [([0, 1],)] * 4


def test_a_late_rank_joins_and_its_failure_is_the_runs(ask, monkeypatch):
    monkeypatch.setenv("TRACKER_RUN_ID", "../my job")
    for rank, status in enumerate(["finished", "failed"]):
        run = tracker.start_run(rank=rank)
        with run.epoch():
            run.log({"loss": rank})
        run.finish(status)
        assert ask("select status, ranks from runs") == [(status, rank + 1)]
    assert ask("select rank, value from metrics order by rank") == [(0, 0), (1, 1)]
    assert ask("select count(*) from epochs") == [(1,)]


def test_a_resumed_run_adds_up_and_ends_as_its_last_attempt(ask, monkeypatch):
    monkeypatch.setenv("TRACKER_RUN_ID", "resumed")
    for epoch, status in [(1, "failed"), (2, "finished")]:
        run = tracker.start_run()
        with run.epoch(epoch):
            pass
        run.finish(status)
    assert ask("select run_id, status from runs") == [("resumed", "finished")]
    assert ask("select epoch from epochs order by epoch") == [(1,), (2,)]


def test_a_journal_directory_is_ingested_like_any_files(warehouse, ask, monkeypatch, tmp_path):
    monkeypatch.setenv("TRACKER_RUN_ID", "elsewhere")
    monkeypatch.setenv("TRACKER_JOURNAL_DIR", str(tmp_path / "output"))
    for rank in (0, 1):
        with tracker.start_run("study", "moved", rank=rank) as run:
            run.log({"loss": 1})
    assert ask("from runs") == []
    assert warehouse.ingest("output").added == ["moved"]
    assert ask("select experiment, rank from metrics order by rank") == [("study", 0), ("study", 1)]
    assert warehouse.ingest("output").unchanged == ["moved"]
    warehouse.ingest("output", experiment="other")
    assert ask("select experiment from runs order by all") == [("other",), ("study",)]
