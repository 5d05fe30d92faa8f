import tomllib

import pytest

import tracker
from tracker.live.journal import Journal

MS = 10**6
# GPipe on two stages with two microbatches: forward 10 ms, backward 20 ms, free transfers.
PASSES = {
    0: [
        ("forward", 0, 0, 10),
        ("forward", 1, 10, 20),
        ("backward", 0, 50, 70),
        ("backward", 1, 70, 90),
    ],
    1: [
        ("forward", 0, 10, 20),
        ("forward", 1, 20, 30),
        ("backward", 0, 30, 50),
        ("backward", 1, 50, 70),
    ],
}


def test_a_logged_pipeline_has_its_bubble_and_can_be_calibrated(cli, ask, monkeypatch, tmp_path):
    monkeypatch.setenv("TRACKER_RUN_ID", "pipeline")
    monkeypatch.setattr(Journal, "now", lambda _self: 1_700_000_000_000 * MS + now_ms * MS)
    for rank, passes in PASSES.items():
        now_ms = 0
        with tracker.start_run("gpipe", rank=rank) as run:
            for step in range(6):
                for phase, microbatch, start_ms, end_ms in passes:
                    now_ms = 90 * step + start_ms
                    with run.span(phase, phase=phase, microbatch=microbatch, step=step + 1):
                        now_ms = 90 * step + end_ms

    assert ask("select bubble_fraction from steps where step = 3") == [(pytest.approx(1 / 3),)]
    assert cli("calibrate", "gpipe", "--output", "fit.toml").exit_code == 0
    pipeline = tomllib.loads((tmp_path / "fit.toml").read_text())["pipeline"]
    assert (pipeline["order"], pipeline["microbatches"]) == ("gpipe", 2)
