"""One job that was logged in more than one format."""

import json

import pytest

from tests.logs.samples import KERAS
from tests.samples import epoch_log, written


def history_csv(path, losses, first_epoch=0):
    rows = [f"{epoch},{loss},0.125\n" for epoch, loss in enumerate(losses, first_epoch)]
    return written(path, "epoch,loss,lr\n" + "".join(rows))


@pytest.mark.parametrize(("runtime_s", "is_noted"), [(185, True), (900, False)])
def test_one_job_logged_in_two_formats_is_pointed_out(
    warehouse, tmp_path, caplog, runtime_s, is_noted
):
    epoch_log(tmp_path / "job/train.txt", (60, 120))
    history = [{"step": 1, "loss": 2.0}, {"step": 2, "train_runtime": runtime_s}]
    state = {"global_step": 2, "max_steps": 2, "log_history": history}
    written(tmp_path / "job/trainer_state.json", json.dumps(state))

    assert len(warehouse.ingest(tmp_path / "job").added) == 2
    assert ("tracker merge" in caplog.text) == is_noted


@pytest.mark.parametrize(("epochs", "runs"), [(3, 1), (6, 2)])
def test_undated_formats_of_the_same_epochs_join(warehouse, tmp_path, epochs, runs):
    written(tmp_path / "job/train.log", KERAS)
    history_csv(tmp_path / "job/logs/version_0/history.csv", [0.5] * epochs)

    assert len(warehouse.ingest(tmp_path / "job").added) == runs


def test_joined_they_give_each_epoch_and_value_once(warehouse, ask, tmp_path, caplog):
    written(tmp_path / "job/train.log", KERAS)
    history_csv(tmp_path / "job/history.csv", [0.90004, 0.49996, 0.25002])
    warehouse.ingest(tmp_path / "job", run="job")

    assert ask("select epoch, duration_s from epochs order by 1") == [(1, 12), (2, 8), (3, 10)]
    losses = ask("select epoch, value from metrics where name = 'loss' order by 1")
    assert losses == [(1, 0.9), (2, 0.5), (3, 0.25)]
    assert ask("select count(*) from metrics where name = 'lr'") == [(3,)]
    assert not caplog.text


def test_one_epoch_numbered_from_zero_and_from_one_is_one_epoch(warehouse, ask, tmp_path):
    written(tmp_path / "job/train.log", "Epoch 1/1\n4/4 - 12s - loss: 0.9000\n")
    history_csv(tmp_path / "job/history.csv", [0.90004])
    warehouse.ingest(tmp_path / "job", run="job")

    assert ask("select epoch, duration_s from epochs") == [(1, 12)]


def test_a_job_resumed_in_another_format_adds_up(warehouse, ask, tmp_path):
    written(tmp_path / "job/train.log", KERAS)
    history_csv(tmp_path / "job/history.csv", [0.2, 0.1], first_epoch=4)
    warehouse.ingest(tmp_path / "job", run="job")

    assert ask("select list(epoch order by epoch) from epochs") == [([1, 2, 3, 4, 5],)]
    losses = ask("select list(value order by epoch) from metrics where name = 'loss'")
    assert losses == [([0.9, 0.5, 0.25, 0.2, 0.1],)]


def test_epochs_that_are_left_out_are_pointed_out(warehouse, tmp_path, caplog):
    written(tmp_path / "job/train.log", KERAS)
    history_csv(tmp_path / "job/history.csv", [0.9, 0.5, 0.25, 0.2])
    warehouse.ingest(tmp_path / "job", run="job")

    assert "metric-csv log has more" in caplog.text
