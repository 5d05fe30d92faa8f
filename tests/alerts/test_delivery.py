import json

import pytest
import tomlkit

from tracker.alerts import sending

NAMES = "select run from runs order by run"


@pytest.fixture
def collect(cli, tmp_path):
    """Adds runs of these names, and makes one pass with these alerts."""
    (tmp_path / "results").mkdir()

    def collect(alerts, *names):
        for name in names:
            (tmp_path / f"results/{name}.csv").write_text(
                f"step,loss\n1,{len(name)}\n2,{ord(name[0])}\n"
            )
        config = {"source": [{"path": "results"}], "alert": alerts}
        (tmp_path / "tracker.toml").write_text(tomlkit.dumps(config))
        return cli("collect", tmp_path / "tracker.toml")

    return collect


def runs_in(messages):
    return [[row["run"] for row in message["rows"]] for message in messages]


def test_each_row_fires_once_and_stays_off_the_proxy(collect, webhook, proxy):
    alert = {"name": "new", "query": NAMES, "webhook": webhook.url}
    for names in (["a", "b"], [], ["c"]):
        assert collect([alert], *names).exit_code == 0
    assert runs_in(webhook.messages) == [["a", "b"], ["c"]] and not proxy.requests
    assert webhook.messages[1] == {
        "alert": "new",
        "text": "Tracker: new (1 new row)\n`run=c`",
        "rows": [{"run": "c"}],
    }


def test_a_failed_delivery_is_tried_again_though_its_row_has_gone(collect, webhook, warehouse):
    alert, webhook.status = {"query": NAMES, "webhook": webhook.url}, 503
    result = collect([alert], "a")
    assert result.exit_code == 1 and "127.0.0.1 answered 503" in result.stderr
    assert "secret-path" not in result.output
    warehouse.delete("a")
    webhook.status = 200
    assert [collect([alert]).exit_code for _ in range(2)] == [0, 0]
    assert runs_in(webhook.messages) == [["a"]]


def test_a_command_gets_rows_on_its_input_and_one_failure_holds_up_no_other(collect, tmp_path):
    name = "$(touch hacked) `x` <!here>"
    alerts = [
        {"query": "select nothing from runs", "command": "true"},
        {"query": NAMES, "command": "echo no mail today >&2; exit 3"},
        {"query": NAMES, "command": "cat >>got"},
    ]
    result = collect(alerts, name)
    assert "no column 'nothing'" in result.stderr and "status 3 (no mail today)" in result.stderr
    message = json.loads((tmp_path / "got").read_text())
    assert message["rows"] == [{"run": name}] and "<" not in message["text"]
    assert not (tmp_path / "hacked").exists()


def test_a_key_keeps_a_changing_row_from_firing_again(collect, webhook, monkeypatch):
    monkeypatch.setenv("HOOK", webhook.url)
    alert = {"query": "select run, now(), params from runs", "key": "run", "webhook": "$HOOK"}
    collect([alert], "a")
    collect([alert])
    assert runs_in(webhook.messages) == [["a"]] and webhook.messages[0]["rows"][0]["params"] == {}


def test_many_rows_go_in_several_messages(collect, webhook):
    collect([{"query": "select range as run from range(250)", "webhook": webhook.url}], "a")
    assert runs_in(webhook.messages) == [[*range(100)], [*range(100, 200)], [*range(200, 250)]]


def test_a_command_that_hangs_is_ended(collect, monkeypatch):
    monkeypatch.setattr(sending, "PATIENCE_S", 0.2)
    assert "did not end" in collect([{"query": NAMES, "command": "sleep 600"}], "a").stderr


@pytest.mark.parametrize(
    ("alert", "message"),
    [
        ({"query": NAMES}, "either a command or a webhook"),
        ({"command": "true"}, "either a query or a ready alert"),
        ({"on": "stalld", "command": "true"}, "'stalled'"),
        ({"on": "budget", "command": "true"}, "give budget_usd"),
        ({"on": "failed", "quiet_s": 5, "command": "true"}, "only for"),
        ({"on": "failed", "webhook": "example"}, "starts with https://"),
        ({"query": NAMES, "webhook": "$UNSET_HOOK"}, "set that"),
        ({"query": NAMES, "key": "rn", "command": "true"}, "Did you mean 'run'"),
        ({"query": "delete from store.runs", "command": "true"}, "read-only"),
    ],
)
def test_a_wrong_alert_is_named(collect, alert, message):
    result = collect([alert], "a")
    assert result.exit_code == 1 and message in result.stderr
