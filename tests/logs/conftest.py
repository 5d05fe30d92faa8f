import shutil

import pytest

import tracker

TRAINING_LOGS = (
    *("dlio", "epoch_txt", "hf_trainer", "keras"),
    *("lightning", "megatron", "mllog", "tensorboard"),
)


@pytest.fixture(scope="session")
def sample_logs(corpus):
    return (corpus / "logs").resolve()


@pytest.fixture(scope="session")
def sample_warehouse(sample_logs, empty_warehouse, tmp_path_factory):
    """Every public training log, ingested once. Tests only read it."""
    folder = tmp_path_factory.mktemp("samples") / "warehouse"
    warehouse = tracker.open(shutil.copytree(empty_warehouse, folder, symlinks=True))
    assert not warehouse.ingest(sample_logs / name for name in TRAINING_LOGS).failed
    return warehouse
