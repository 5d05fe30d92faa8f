import duckdb
import pytest
from pytest import approx

from tests.samples import written
from tests.support import read_file
from tracker.errors import BadFileError

# Each step's clock starts at 0. Rank 4 holds the second stage.
TABLE = """\
rank,stage,step,optype,start_ts,duration,mb_id,dp_rank
0,0,7,forward-compute,0.0,0.5,0,0
0,0,7,forward-send,0.5,0.25,-1,0
4,1,7,forward-recv,0.0,0.75,-1,0
4,1,7,forward-compute,0.75,0.25,0,0
4,1,7,backward-compute,1.0,1.0,0,0
0,0,9,forward-compute,0.0,0.5,0,0
4,1,9,forward-compute,0.5,0.5,0,0
"""


@pytest.mark.parametrize("form", ["csv", "european", "parquet"])
def test_a_table_whose_steps_each_start_at_zero(warehouse, ask, tmp_path, form):
    european = "My job\n\n" + TABLE.replace(",", ";").replace(".", ",").replace("rank;s", "Rank;S")
    path = written(tmp_path / "spans.csv", european if form == "european" else TABLE)
    if form == "parquet":
        duckdb.execute(f"copy (from '{path}') to '{(path := tmp_path / 'spans.parquet')}'")
    warehouse.ingest(path)
    assert ask("select rank, stage from ranks order by rank") == [(0, 0), (4, 1)]
    assert ask("select step, duration_s, bubble_fraction from steps order by step") == [
        approx((7, 2, 1 - 1.75 / 4)),
        approx((9, 1, 0.5)),
    ]
    assert ask(
        "select kind, phase, microbatch, start_ns / 1e9, args ->> 'dp_rank' "
        "from spans where rank = 0 order by start_ns"
    ) == [
        ("compute", "forward", 0, 0, "0"),
        ("communication", "forward", None, 0.5, "0"),
        ("compute", "forward", 0, 2, "0"),
    ]
    assert ask("select communication_s from rank_utilisation where rank = 0") == [(0.25,)]


def test_units_ends_kinds_and_chunks_come_from_the_columns(warehouse, ask, tmp_path):
    text = "Rank,Name,Start (ns),End (ns),Kind,Stage,Chunk\n"
    text += "0,fwd,1712195495519695801,1712195495519695804,,0,1\n"
    text += "1,load,1712195495519695802,1712195495519695809,io,1,0\n"
    warehouse.ingest(written(tmp_path / "spans.csv", text))
    assert ask("select kind, start_ns, duration_ns, virtual_stage from spans order by rank") == [
        ("compute", 0, 3, 2),
        ("io", 1, 7, None),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("rank,name,start,duration\n0,forward,0,25000\n", "name no unit"),
        ("rank,name,start_s,duration_s\n,forward,0,1\n", "no rank"),
        ("rank,name,start_s,duration_s,kind\n0,a,0,1,gpu\n", "'kind' holds 'gpu'"),
        ("rank,name,start_s,duration_s\n0,a,soon,1\n", "Line 2"),
        ("PAR1 and no more", "cannot be read as a table"),
    ],
)
def test_a_table_that_is_unclear_is_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(BadFileError, match=cause):
        read_file(written(tmp_path / "spans.csv", text))


def test_a_real_table(warehouse, ask, corpus):
    path = corpus / "pipelines/uneven-stages/trace.parquet"
    warehouse.ingest(path)
    truth = f"select step, max(start_ts::double + duration) from '{path}' group by 1 order by 1"
    assert ask("select step, duration_s from steps order by step") == [
        approx(row) for row in duckdb.execute(truth).fetchall()
    ]


def test_a_phase_makes_a_pass_and_a_name_that_no_rule_knows_is_reported(tmp_path):
    text = "rank,name,phase,start_ms,end_ms\n0,layer,forward,0,5\n0,attention,,5,9\n"
    [reading] = read_file(written(tmp_path / "spans.csv", text))
    rows = duckdb.execute("select kind, is_work from read_parquet(?)", [str(reading.bulk[0].path)])
    assert rows.fetchall() == [("compute", True), ("other", False)]
    assert reading.warnings[0].startswith("Spans named 'attention' count as idle time")
