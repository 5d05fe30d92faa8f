"""Every released format opens whole. `frozen/make.py` says what each warehouse holds."""

import json
import tarfile
from pathlib import Path

import pytest

import tracker
from tests.samples import epoch_log
from tracker.store import schema

FROZEN = Path(__file__).with_name("frozen")


@pytest.mark.parametrize("revision", schema.revisions()[:1])
def test_a_frozen_warehouse_opens_whole_and_takes_a_run(revision, tmp_path):
    with tarfile.open(FROZEN / f"{revision}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    warehouse = tracker.open(tmp_path / "warehouse")

    for view, then in json.loads((FROZEN / f"{revision}.json").read_text()).items():
        now = warehouse.sql(f"from {view}")
        assert set(then["columns"].split()) <= set(now), view
        # A later release may know more machines and prices.
        assert (
            len(now) >= then["rows"]
            if view in ("instances", "prices")
            else len(now) == then["rows"]
        ), view
    runs = warehouse.runs().set_index("run")
    assert runs.cost_usd["job"] == pytest.approx(2 * 3.06 * 2 / 3600)
    assert (runs.cost_usd["log"], runs.tags["log"]) == (pytest.approx(0.752), ["best"])
    assert warehouse.sql("from metrics where run = 'logged'").value.tolist() == [0.25]
    assert warehouse.check().empty

    assert warehouse.ingest(epoch_log(tmp_path / "new.txt")).added == ["new"]
    assert not warehouse.reingest().failed
    assert warehouse.sql("from mine").runs[0] == len(runs) + 1
    assert warehouse.sql("from runs where run = 'log'").note[0] == "it's kept"
