import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

from tests.sweeps.support import HELD, TRACER, is_alive, only_local, only_ssh, wait_for
from tracker.sweeps import run as sweep_run

# `timeout` moves into a process group of its own.
WITH_CHILDREN = "echo so far; sleep 600 & a=$!; timeout 600 sleep 600 & echo $a $! >children; wait"


def test_a_timeout_ends_the_runs_processes_and_no_others(lab):
    with subprocess.Popen(["sleep", "600"]) as bystander:
        for timeout_s in (0.5, 4, 30):  # a busy machine may not get that far in the first
            lab.sweep(command=WITH_CHILDREN, timeout_s=timeout_s, stop="cp children stopped")
            if (lab.work / "stopped").exists() and lab.read("stopped"):
                break
        survived = bystander.poll() is None
        bystander.kill()
    assert survived and not any(map(is_alive, lab.read("children").split()))
    run = lab.runs()[-1]
    assert (run["status"], run["exit_status"]) == ("failed", 124) and "timed out" in run["note"]
    assert lab.files() == {"stdout.log": "so far\n"} and lab.read("stopped")


def test_ctrl_c_ends_the_run_keeps_its_files_and_starts_no_more(lab):
    tracker = lab.start(command=WITH_CHILDREN, matrix={"n": [1, 2]}, retries=1, stop="echo stop")
    children = wait_for(lab.work / "children").split()
    os.killpg(tracker.pid, signal.SIGINT)
    assert tracker.wait() != 0
    assert not any(map(is_alive, children))
    assert [(run["status"], run["note"]) for run in lab.runs()] == [("failed", "Interrupted.")]
    assert lab.files() == {"stdout.log": "so far\n", "stop.log": "stop\n"}


@only_local
def test_tracers_get_their_sigint_though_tracker_runs_in_the_background(lab):
    tracker = lab.start(
        on_sigint=signal.SIG_IGN,
        tracers=[TRACER],
        command="until [ -s order ]; do sleep 0.05; done",
    )
    assert tracker.wait() == 0
    assert lab.read("order").split() == ["traced", "untraced"]


def test_when_one_rank_fails_the_others_are_stopped(lab):
    second = "until [ -s started ]; do sleep 0.05; done; exit 7"
    lab.sweep(command=f"if [ $RANK = 0 ]; then {HELD}; else {second}; fi", ranks=2, hosts=lab.hosts)
    (run,) = lab.runs()
    assert run["exit_status"] == 7 and run["note"].startswith("Rank 1 exited")
    assert not is_alive(lab.read("started"))


def test_a_run_outlives_tracker_and_is_picked_up_once(lab):
    tracker = lab.start(command=HELD)
    pid = wait_for(lab.work / "started")
    refused = lab.sweep()
    assert refused.exit_code == 1 and "Another `tracker sweep`" in refused.stderr
    os.killpg(tracker.pid, signal.SIGKILL)
    tracker.wait()
    assert is_alive(pid) and [run["status"] for run in lab.runs()] == ["running"]
    assert "(running)" in lab.sweep("--dry-run").stdout

    (lab.work / "go").touch()
    assert lab.sweep(command=HELD, timeout_s=600).exit_code == 0
    assert lab.read("started") == pid
    assert [run["status"] for run in lab.runs()] == ["finished"]
    assert lab.files() == {"stdout.log": "done\n"}


@only_ssh
def test_a_run_survives_a_dropped_connection(lab, sshd):
    with ThreadPoolExecutor() as pool:
        sweeping = pool.submit(lab.sweep, command=HELD)
        pid = wait_for(lab.work / "started")
        sshd.drop_connections()
        (lab.work / "go").touch()
        assert sweeping.result().exit_code == 0
    assert lab.read("started") == pid and lab.files() == {"stdout.log": "done\n"}


@only_ssh
def test_a_host_that_stays_away_leaves_its_run_to_the_next_call(lab, sshd, monkeypatch):
    monkeypatch.setattr(sweep_run, "PATIENCE_S", 0.1)
    with ThreadPoolExecutor() as pool:
        sweeping = pool.submit(lab.sweep, command=HELD, retries=1)
        pid = wait_for(lab.work / "started")
        sshd.stop()
        result = sweeping.result()
    sshd.start()
    assert result.exit_code == 1 and "again to pick the run up" in result.stderr
    (lab.work / "go").touch()
    assert lab.sweep().exit_code == 0
    assert lab.read("started") == pid and [run["status"] for run in lab.runs()] == ["finished"]


@only_ssh
def test_a_run_whose_supervisor_dies_is_stopped_and_incomplete(lab):
    with ThreadPoolExecutor() as pool:
        command = f"echo so far; cat ${{OUTPUT%output}}host0/main.pid >supervisor; {HELD}"
        spec = {"command": command, "env": {"OUTPUT": "{output}"}, "stop": "echo stop"}
        sweeping = pool.submit(lab.sweep, **spec)
        pid = wait_for(lab.work / "started")
        os.killpg(int(lab.read("supervisor")), signal.SIGKILL)
        assert sweeping.result().exit_code == 1
    assert not is_alive(pid) and lab.runs()[0]["status"] == "incomplete"
    assert lab.files() == {"stdout.log": "so far\n", "stop.log": "stop\n"}


@only_local
def test_a_deleted_run_is_not_picked_up(lab, cli):
    tracker = lab.start(command=HELD)
    wait_for(lab.work / "started")
    tracker.kill()
    tracker.wait()
    (lab.work / "go").touch()
    assert cli("delete", "study", input="y\n").exit_code == 0
    assert lab.sweep().exit_code == 0
    assert len(lab.read("started").split()) == 2 and len(lab.runs()) == 1


@only_local
def test_a_colleagues_run_is_neither_picked_up_nor_repeated(lab, monkeypatch):
    tracker = lab.start(command=HELD)
    pid = wait_for(lab.work / "started")
    tracker.kill()
    tracker.wait()
    monkeypatch.setenv("LOGNAME", "a-colleague")
    result = lab.sweep()
    assert result.exit_code == 0 and "running" in result.stdout
    assert is_alive(pid) and lab.read("started") == pid
