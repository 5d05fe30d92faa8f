"""The readers of history, through ingestion and the views."""

from tests.history.test_mlflow import write_run
from tests.history.test_tensorboard import losses, opening, scalar
from tests.history.test_wandb import field, items, wandb_file, write_files
from tests.logs.samples import START_S, read_text


def write_events(folder, name, content):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"events.out.tfevents.{name}").write_bytes(content)


def test_an_mlflow_run_that_grows_and_its_exported_row(warehouse, ask, tmp_path):
    write_run(tmp_path)
    assert len(warehouse.ingest(tmp_path / "mlruns").added) == 1
    assert not warehouse.ingest(tmp_path / "mlruns").updated
    experiment = write_run(tmp_path, [(10, 1), (20, 2), (25, 3)])
    assert len(warehouse.ingest(tmp_path / "mlruns").updated) == 1
    run_id = next(path.name for path in experiment.iterdir() if path.is_dir())
    row = f"run_id,artifact_uri,status,start_time,metrics.loss\n{run_id},x,FINISHED,{START_S},0.5\n"
    (tmp_path / "runs.csv").write_text(row)
    warehouse.ingest(tmp_path / "runs.csv")
    assert ask("select experiment, status, duration_s from runs") == [("vision", "finished", 30)]
    assert ask("select step from metrics order by 1") == [(1,), (2,), (3,)]


def test_a_resumed_wandb_run(warehouse, ask, tmp_path):
    for hour, steps in enumerate([range(1, 7), range(5, 9)]):
        rows = ({"_step": n, "_timestamp": START_S + 3600 * hour + n, "loss": hour} for n in steps)
        records = [field(17, field(1, b"ab12")), *(field(2, items(1, row)) for row in rows)]
        folder = tmp_path / f"wandb/run-20240101_0{hour}0000-ab12"
        folder.mkdir(parents=True) if hour else write_files(tmp_path)
        (folder / "run-ab12.wandb").write_bytes(wandb_file(*records))
    warehouse.ingest(tmp_path / "wandb")
    assert ask("select run, git_commit from runs") == [("ab12", "c0ffee")]
    assert ask("select first_step, last_step from attempts order by attempt") == [(1, 6), (5, 8)]
    assert ask("select list(value order by step) from metrics") == [([0] * 4 + [1] * 4,)]


def test_rows_of_a_table_stay_apart_and_take_no_time(warehouse, ask, tmp_path):
    text = "gpus,tp,step_s,status\n8,1,2,done\n8,1,2,done\n8,2,,OOM\n"
    read_text(tmp_path / "in", text, "a.csv")
    warehouse.ingest(tmp_path / "in")
    assert ask("select run, status, cause, duration_s from attempts order by run") == [
        ("a-1", "finished", None, None),
        ("a-2", "finished", None, None),
        ("a-3", "failed", "out_of_memory", None),
    ]


def test_ranks_that_share_a_folder_count_once(warehouse, ask, tmp_path):
    for pid in (7, 8):
        write_events(tmp_path / "tb", f"1.host.{pid}.0", opening(pid / 100) + losses([1, 2, 3]))
    warehouse.ingest(tmp_path / "tb")
    assert ask("select count(*) from attempts") == [(1,)]
    assert ask("select step from metrics order by 1") == [(1,), (2,), (3,)]


def test_a_later_evaluation_abandons_nothing(warehouse, ask, tmp_path):
    write_events(tmp_path / "tb", "1.host.7.0", opening() + losses([1, 2, 3]))
    write_events(tmp_path / "tb", "2.host.7.1", opening(40) + scalar("eval/loss", 3, 9, 41))
    warehouse.ingest(tmp_path / "tb")
    assert ask("select name, step from metrics order by all") == [
        ("eval/loss", 3),
        *(("loss", step) for step in (1, 2, 3)),
    ]
    assert ask("select attempts from goodput") == [(1,)]


def test_an_event_file_that_grows_past_a_rollback(warehouse, ask, tmp_path):
    content = opening() + losses(range(1, 201))
    for more in (b"", losses(range(201, 211), 2000), losses(range(206, 221), 3000)):
        content += more
        write_events(tmp_path / "tb", "1.host.7.0", content)
        warehouse.ingest(tmp_path / "tb")
    assert ask("select list(step order by step) from metrics") == [(list(range(1, 221)),)]
    assert ask("select first_step, last_step from attempts order by 1") == [(1, 210), (206, 220)]


def test_a_table_of_epochs_with_a_wait_is_one_run(warehouse, ask, tmp_path):
    rows = "".join(f"{n},1,{START_S + 60 * n + 36_000 * (n > 5)}\n" for n in range(1, 9))
    read_text(tmp_path / "in", "epoch,loss,timestamp\n" + rows, "metrics.csv")
    warehouse.ingest(tmp_path / "in")
    assert ask("select attempts from goodput") == [(2,)]
    assert ask("select count(*) from metrics") == [(8,)]


def test_hydra_overrides_beside_the_config(warehouse, ask, tmp_path):
    read_text(tmp_path / "job", "step,loss\n1,2\n2,1\n", "metrics.csv")
    read_text(tmp_path / "job", "lr: 0.5\nmodel:\n  depth: 2\n", ".hydra/config.yaml")
    read_text(tmp_path / "job", "- model=vit\n- lr=1/2\n", ".hydra/overrides.yaml")
    warehouse.ingest(tmp_path / "job")
    query = "select params ->> 'lr', params ->> 'model', params ->> 'model.depth' from runs"
    assert ask(query) == [("0.5", "vit", "2")]
