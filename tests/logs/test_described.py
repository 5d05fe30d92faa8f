import re
import tomllib
from pathlib import Path

import pytest

from tests.logs.samples import OWN_FORMAT, OWN_LOG, START_S, epochs, read_text, series, steps
from tracker.errors import BadFileError


def described(*patterns, **options):
    return {"log_formats": [{"name": "mine", "patterns": list(patterns), **options}]}


def test_groups_give_metrics_steps_epochs_and_parameters(tmp_path):
    (run,) = read_text(tmp_path, OWN_LOG, settings=OWN_FORMAT)
    assert (run.format, run.facts.status, run.facts.params) == ("mine", "finished", {"lr": 3e-4})
    assert series(run, "loss") == [(1, 4.25), (3, 2.25)]
    assert (steps(run), epochs(run)) == ([(2, 5), (3, 5)], [(1, 15.5)])
    assert run.facts.started_at == START_S * 10**9


def test_runs_and_their_outcomes(tmp_path):
    text = OWN_LOG.replace("bye", "diverged") + OWN_LOG.replace("bye", "")
    runs = read_text(tmp_path, text, settings=OWN_FORMAT)
    assert [run.facts.status for run in runs] == ["failed", "incomplete"]
    assert [len(series(run, "loss")) for run in runs] == [2, 2]


def test_ranks_that_repeat_a_line_count_once(tmp_path):
    text = "".join(f"{rank}: {line}\n" for line in OWN_LOG.splitlines() for rank in (0, 1))
    (run,) = read_text(tmp_path, text, settings=OWN_FORMAT)
    assert (series(run, "loss"), epochs(run)) == ([(1, 4.25), (3, 2.25)], [(1, 15.5)])


def test_the_groups_of_one_line_belong_together(tmp_path):
    settings = described(r"^step (?P<step>\d+)", r"(?P<name>\w+)=(?P<value>\S+)")
    (run,) = read_text(tmp_path, "step 1 a=1 b=2\nstep 2 a=3 b=4\n", settings=settings)
    assert (series(run, "a"), series(run, "b")) == ([(1, 1), (2, 3)], [(1, 2), (2, 4)])


def test_files_limits_a_format(tmp_path):
    settings = described(r"loss (?P<loss>\S+)", files="*.mine")
    assert read_text(tmp_path, "loss 1\n", "a.log", settings) == []
    assert series(read_text(tmp_path, "loss 1\n", "a.mine", settings)[0], "loss") == [(None, 1)]


def test_an_ambiguous_date_needs_its_layout(tmp_path):
    pattern, text = r"(?P<time>\S+ \S+) (?P<loss>\d)", "02/01/2024 00:00:00 1\n"
    with pytest.raises(BadFileError, match=r"Line 1.*time_format"):
        read_text(tmp_path, text, settings=described(pattern))
    (run,) = read_text(tmp_path, text, settings=described(pattern, time_format="%d/%m/%Y %X"))
    assert run.first_ns == (START_S + 86_400) * 10**9


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (described("(?P<loss"), "not a regular expression"),
        (described(r"loss \d"), "needs a named group"),
        (described("(?P<a>.)", finishd="x"), "Did you mean 'finished'"),
        (described(r"^(?P<loss>\w+)"), "caught 'loss', which is no number"),
    ],
)
def test_mistakes_are_named(tmp_path, settings, message):
    with pytest.raises(BadFileError, match=message):
        read_text(tmp_path, "loss 1\n", settings=settings)


def examples_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs/logs.md").read_text()
    return re.findall(r"```text\n(.*?)```\s+```toml\n(.*?)```", manual, re.S)


def test_the_step_line_in_the_manual(tmp_path):
    log, settings = examples_in_the_manual()[1]
    (run,) = read_text(tmp_path, log, settings=tomllib.loads(settings))
    assert steps(run) == [(step, 0.2) for step in range(101, 121)]
    assert (run.tokens_before, run.facts.tokens) == (1_000_000, 200_000)


def test_the_example_in_the_manual(warehouse, store, tmp_path):
    log, settings = examples_in_the_manual()[0]
    (warehouse.path / "settings.toml").write_text(settings)
    (tmp_path / "train.log").write_text(log)
    warehouse.ingest(tmp_path / "train.log", timezone="UTC")
    assert store.rows("select status, params ->> 'lr' as lr from runs") == [
        {"status": "finished", "lr": "0.0003"}
    ]
    assert store.rows("select epoch, duration_s from epochs") == [{"epoch": 1, "duration_s": 61.5}]
    assert len(store.rows("from metrics where name = 'loss'")) == 2
