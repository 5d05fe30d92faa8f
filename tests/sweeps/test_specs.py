"""Nothing here is run but printf: these specs are only expanded."""

import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tracker
from tracker.errors import TrackerError
from tracker.sweeps.points import load_sweep
from tracker.sweeps.templates import fill_command

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def points(tmp_path):
    def load(text):
        (tmp_path / "s.toml").write_text(f'name = "s"\n{text}')
        return load_sweep(tmp_path / "s.toml").points

    return load


def test_a_dry_run_of_the_full_format_touches_nothing(shared, tmp_path):
    rows = tracker.open(tmp_path / "w").sweep(shared / "specs/sweep.toml", dry_run=True)
    assert len(rows) == 4 * 4 * 3 - 3 + 1
    assert rows[["run", "command"]].iloc[[0, 1, -1]].values.tolist() == [
        ["UNET_8GPU_batch2_1workers", "./start_training.sh 8 2 1 --out {output}"],
        ["UNET_8GPU_batch2_2workers", "./start_training.sh 8 2 2 --out {output}"],
        [
            "DLRM_8g2kb0w_print-less",
            "./trace.sh -w dlrm -n 8 -e DLRM_8g2kb0w_print-less -s -- "
            "dlrm:print-less 2048 16384 2048",
        ],
    ]
    assert list(tmp_path.iterdir()) == []


def test_the_example_expands(cli):
    lines = cli("sweep", EXAMPLES / "sweep.toml", "--dry-run").stdout.splitlines()
    assert [line.split(":")[0] for line in lines] == [
        "gpipe-m2", "gpipe-m4", "gpipe-m8", "1f1b-m4", "1f1b-m8", "gpipe-wide",
    ]  # fmt: skip


def test_one_offs_need_no_matrix(points):
    found = points('[[include]]\ncommand = "a"\n[[include]]\ncommand = "b {n}"\nn = 1\nranks = 2')
    assert [(p.name, p.commands()) for p in found] == [("s", ["a"]), ("n=1", ["b 1", "b 1"])]


def test_dotted_keys_tables_formats_and_swept_ranks(points):
    found = points(
        'command = "t {opt.lr:.0e} {model.size} {amp} {day} {rank}"\n[matrix]\nopt.lr = [0.001]\n'
        "model = [{size = 7}]\namp = true\nday = [2026-01-02]\nranks = [1, 2, 3, 4]\n"
        "[[exclude]]\nranks = [1, '3', 4]"
    )
    assert [p.commands() for p in found] == [[f"t 1e-03 7 true 2026-01-02 {n}" for n in (0, 1)]]


def test_what_makes_a_point_another(points):
    def key(top="", command="t {output}", matrix="a = [1]\nb = [2]"):
        return points(f'command = "{command}"\n{top}\n[matrix]\n{matrix}')[-1].key

    same = [key("timeout_s = 5"), key('hosts = ["x"]'), key(matrix="b = [0, 2]\na = [1]")]
    others = [key(command="u"), key("env.A = 1"), key("repeats = 2"), key(matrix="a = [1]")]
    assert set(same) == {key()} and len({key(), key("ranks = 2"), *others}) == 6


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('comand = "t"', "Did you mean 'command'"),
        ("", "has no command"),
        ('command = "t {bach}"\nmatrix.batch = [1]', "{bach} has no value. Did you mean 'batch'"),
        ('command = "t"\nafter = "{x}"', "{x} has no value"),
        ('command = "t"\nmatrix.a = []', "matrix.a must be a list"),
        ('command = "t"\nmatrix.rank = [1]', "Rename that parameter"),
        ('command = "t"\nmatrix.a = [1]\nexclude = [{b = 1}]', "exclude[0].b is not in"),
        ('command = "t"\ninclude = [{timeout = 1}]', "Did you mean 'timeout_s'"),
        ('command = "t"\ninclude = [{ranks = 0}]', "include[0]: ranks"),
        ('command = "t"\nmonitors = ["tpu"]', "'tpu'"),
        ('command = "t"\nhosts = ["a b"]', "is not a host"),
        ('command = "t"\nenv = {"A;B" = "1"}', "A;B"),
        ('command = "t"\ncollect = [{from = "a", as = "../b"}]', "a name within the run"),
        ('command = "t"\nrepeats = 10000\nmatrix.a = [1, 2]', "over 10,000 runs"),
        ('command = "t `u {a}`"\nmatrix.a = ["x y"]', "cannot be quoted"),
        ('command = "cat <<E\\n{a}\\nE"\nmatrix.a = ["$(x)"]', "cannot be quoted"),
        ('command = "t $(( (1) + {a} ))"\nmatrix.a = ["$(x)"]', "cannot be quoted"),
    ],
)
def test_mistakes_are_named_before_anything_runs(points, text, message):
    with pytest.raises(TrackerError, match=r"s\.toml") as raised:
        points(text)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("template", "command"),
    [
        ("echo ${HOME} ${{HOME}} {n}", "echo ${HOME} ${HOME} 3"),
        ("awk '{print $1}' {a,b} {} {{n}}", "awk '{print $1}' {a,b} {} {n}"),
        ("""t '{"a": {"b": {n}}}' '{{"b": {n}}}'""", """t '{"a": {"b": 3}}' '{"b": 3}'"""),
        ("t $(( {n} * 2 )) {words}", "t $(( 3 * 2 )) 'a b' c"),
    ],
)
def test_other_braces_stand_for_themselves(template, command):
    assert fill_command(template, {"n": 3, "words": ["a b", "c"]}) == command


@settings(max_examples=60)
@given(st.lists(st.text("a '\"\\$`(){}*#;~!\né", max_size=6), min_size=1, max_size=3))
def test_the_shell_gives_back_each_value_however_it_was_quoted(values):
    template = """# it's a comment {v}
        printf '%s|' {v} "{v}" '{v}' a#b \\' "$(printf '%s|' {v} "{v}")" ${{#}} {v}"""
    command = fill_command(template, {"v": values})
    printed = subprocess.run(["sh", "-c", command], capture_output=True, text=True).stdout
    once = "".join(f"{value}|" for value in values)
    assert printed == f"{once * 3}a#b|'|{once * 2}|0|{once}"
