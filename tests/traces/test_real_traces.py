import json
import subprocess
import sys

import pytest
from pytest import approx


def test_every_set_gives_its_counts_and_known_figures(warehouse, ask, corpus):
    for folder in sorted((corpus / "traces").iterdir()):
        warehouse.ingest(folder, run=folder.name)
        files = json.loads((folder / "expected-counts.json").read_text()).values()
        expected = sum(
            file["by_phase"]["X"] + file["by_phase"].get("E", 0)
            if "by_phase" in file
            else sum(file["list_lengths"].values()) // 2
            for file in files
        )
        assert ask("select count(*) from spans where run = ?", folder.name) == [(expected,)]

    hta = json.loads((corpus / "traces/kineto-dlrm-8rank/expected-hta.json").read_text())
    figures = ("idle_time(us)", "compute_time(us)", "comp_comm_overlap_pctg")
    assert ask(
        "select round(idle_s * 1e6), round(compute_s * 1e6), round(overlap_fraction * 100, 2) "
        "from rank_utilisation where run = 'kineto-dlrm-8rank' order by rank"
    ) == [tuple(rank[name] for name in figures) for rank in hta["include_last_profiler_step"]]
    assert ask(
        "select round(median(duration_s), 3), round(median(bubble_fraction), 3) "
        "from steps where run = 'primus-pp8-8rank'"
    ) == [(3.247, 0.353)]
    assert ask("from stragglers") == []


@pytest.mark.parametrize(
    "options",
    [
        "--stages 4 --replicas 2 --skew-ms 300 --slow-rank 5",
        "--stages 6 --replicas 1 --skew-ms 5000 --slow-rank 0 --microbatches 1",
        "--stages 1 --replicas 3 --skew-ms 40",
    ],
)
def test_generated_pipelines_match_their_truth(warehouse, ask, shared, tmp_path, options):
    generator = shared / "tools/make_gpipe_traces.py"
    subprocess.run([sys.executable, generator, tmp_path / "made", *options.split()], check=True)
    truth = json.loads((tmp_path / "made/truth.json").read_text())
    warehouse.ingest(tmp_path / "made")

    def column(query):
        return [row[0] for row in ask(query)]

    assert column("select count(*) from spans") == [truth["spans"]]
    assert column("select duration_s from steps order by step") == approx(truth["step_s"])
    assert column("select compute_s from rank_utilisation order by rank") == approx(
        truth["compute_s"]
    )
    assert column("select clock_offset_s from ranks order by rank") == approx(truth["clock_skew_s"])
    bubble = column("select weighted_avg(bubble_fraction, duration_s) from steps")
    assert bubble == approx([truth["bubble_fraction"]])
    assert column("select rank from stragglers") == [truth["slow_rank"]] * ("slow" in options)
