import json
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
SCRIPTS = Path(__file__).parent / "scripts"


@pytest.fixture
def crash_and_resume(training_python, warehouse, tmp_path):
    def train(script):
        options = {"cwd": tmp_path, "env": {"TRACKER_WAREHOUSE": str(warehouse.path)}}
        training_python(SCRIPTS / script, "crash", check=False, **options)
        printed = training_python(SCRIPTS / script, "resume", **options)
        assert list(warehouse.runs()["run"]) == ["tiny"]
        return printed

    return train


def series(ask, name):
    return ask("select step, value from metrics where name = ? order by step", name)


def assert_one_run_of_two_attempts(ask):
    assert ask("select experiment, status, samples from runs") == [("llm", "finished", 32)]
    assert ask("select first_step, last_step, status, cause from attempts order by attempt") == [
        (1, 6, "failed", "out_of_memory"),
        (5, 8, "finished", None),
    ]
    assert ask("select tokens from throughput") == [(160,)]
    assert ask("select count(*) from epochs") == [(2,)]


def test_hugging_face(crash_and_resume, ask):
    history = json.loads(crash_and_resume("train_with_huggingface.py").splitlines()[-1])
    for name in ("loss", "eval_loss"):
        assert series(ask, name) == [(row["step"], row[name]) for row in history if name in row]
    assert ask("select params ->> 'n_layer', params ->> 'global_batch_size' from runs") == [
        ("1", "4")
    ]
    assert_one_run_of_two_attempts(ask)


def test_lightning(crash_and_resume, ask):
    crash_and_resume("train_with_lightning.py")
    assert series(ask, "loss") == [(step, 100 - step) for step in (1, 2, 4, 5, 6, 8)]
    assert series(ask, "val_loss") == [(4, 0.5), (8, 0.5)]
    assert ask("select params ->> 'width' from runs") == [("3",)]
    assert_one_run_of_two_attempts(ask)
