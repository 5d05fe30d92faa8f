import pytest

from tests.logs.samples import KERAS, epochs, event, mlperf, phases, read_text, series


def test_a_run(tmp_path):
    (run,) = read_text(tmp_path, mlperf())
    assert (run.facts.status, run.facts.duration_s, run.facts.samples) == ("finished", 60, 2000)
    assert run.facts.params["global_batch_size"] == 64
    assert epochs(run) == [(1, 30), (2, 20)]
    assert phases(run) == [
        ("init", None, 1, 10),
        ("train", 1, 10, 40),
        ("eval", 1, 40, 45),
        ("train", 2, 45, 65),
    ]
    assert series(run, "eval_accuracy", by="epoch") == [(1, 0.5)]
    assert series(run, "throughput") == [(32, 50)]


@pytest.mark.parametrize("prefix", ["", "{}: "])
def test_ranks_that_repeat_every_event_count_once(tmp_path, prefix):
    ranks = [mlperf(start=rank / 100).splitlines(keepends=True) for rank in range(4)]
    text = "".join(
        prefix.format(n) + line for same in zip(*ranks, strict=True) for n, line in enumerate(same)
    )
    (run,) = read_text(tmp_path, text)
    assert (run.facts.ranks, run.facts.duration_s) == (4, 60)
    assert epochs(run) == [(1, 30), (2, 20)]
    assert len(phases(run)) == 4
    assert series(run, "throughput") == [(32, 50)]


def test_events_without_the_marker(tmp_path):
    (run,) = read_text(tmp_path, mlperf().replace(":::MLLOG ", ""), "events")
    assert epochs(run) == [(1, 30), (2, 20)]


def test_a_restart_is_another_run(tmp_path):
    cut_off = mlperf().partition(event(65, "epoch_stop", epoch_num=2))[0]
    first, second = read_text(tmp_path, cut_off + mlperf(start=500))
    assert (first.facts.status, first.facts.duration_s) == ("incomplete", 35)
    assert epochs(first) == [(1, 30)]
    assert phases(first)[-1] == ("train", 2, 45, None)
    assert (second.facts.status, second.facts.duration_s) == ("finished", 60)
    assert second.facts.params["submission_benchmark"] == "resnet"


def test_blocks_stand_in_for_epochs(tmp_path):
    text = (
        event(0, "run_start")
        + event(5, "block_stop", first_epoch_num=0)
        + event(5, "eval_accuracy", 2.7, epoch_num=4096)
        + event(6, "block_start", samples_count=4096)
        + event(9, "block_stop", samples_count=8192)
        + event(9, "run_stop", status="aborted")
    )
    (run,) = read_text(tmp_path, text)
    assert (run.facts.status, run.facts.samples, epochs(run)) == ("failed", 8192, [])
    assert phases(run) == [("train", None, 0, 5), ("train", None, 6, 9)]
    assert series(run, "eval_accuracy") == [(4096, 2.7)]


@pytest.mark.parametrize(("reached", "samples"), [(0.8, 800), (2100792, 2100792)])
def test_an_epoch_number_may_be_a_fraction_or_a_count(tmp_path, reached, samples):
    text = (
        event(0, "train_samples", 1000)
        + event(0, "run_start")
        + event(0, "epoch_start", epoch_num=0)
        + event(9, "run_stop", status="success")
        + event(9, "epoch_stop", epoch_num=reached)
    )
    (run,) = read_text(tmp_path, text)
    assert (epochs(run), run.facts.samples) == ([(1, 9)], samples)


def test_keras_lines_add_their_metrics_to_each_run(tmp_path):
    stop = event(70, "run_stop", status="success")
    first = mlperf().replace(stop, KERAS + stop)
    second = mlperf(start=500) + KERAS.replace("0.9000", "0.7000")
    runs = read_text(tmp_path, first + second)
    assert [epochs(run) for run in runs] == [[(1, 30), (2, 20)]] * 2
    assert [series(run, "loss", by="epoch")[0] for run in runs] == [(1, 0.9), (1, 0.7)]


def test_a_damaged_event_is_reported(tmp_path):
    (run,) = read_text(tmp_path, mlperf() + ':::MLLOG {"time_ms": 17\n')
    assert "line 17" in run.warnings[0]


def test_scores(warehouse, store, tmp_path):
    """None is a run that was aborted. Each first run was also cut off once and restarted."""
    submissions = [
        ("bert", [60, 120, 240, 900], 180),
        ("dlrm", [60, 120, 240, None], 180),
        ("resnet", [60, 120, None, None], None),
        ("ssd", [60, 120], None),
        ("unet3d", [1, 2, 3, 4, 30, 70, 80, 90, None], 30),
    ]
    for benchmark, seconds, _ in submissions:
        name, folder = event(0, "submission_benchmark", benchmark), tmp_path / "results" / benchmark
        restarted = name + event(-500, "run_start") + event(-490, "epoch_start", epoch_num=1)
        for index, length in enumerate(seconds):
            stop = event(length or 5, "run_stop", status="success" if length else "aborted")
            text = restarted * (index == 0) + name + event(0, "run_start") + stop
            read_text(folder, text, f"result_{index}.txt")
        read_text(folder, '{"scaling_factor": 1.5}', "scaling.json")
    warehouse.ingest(tmp_path / "results")
    scores = store.table("select benchmark, runs, mean_s, score_min from mlperf_scores order by 1")
    assert list(map(tuple, scores.rows)) == [
        (benchmark, len(seconds), mean_s, mean_s and mean_s * 1.5 / 60)
        for benchmark, seconds, mean_s in submissions
    ]


def test_a_result_that_was_handed_in_twice_counts_twice(warehouse, tmp_path):
    for index in range(2):
        read_text(tmp_path / "results", mlperf(), f"result_{index}.txt")
    assert warehouse.ingest(tmp_path / "results").added == ["result_0", "result_1"]
