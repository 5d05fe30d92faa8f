import os
import random
import stat
from threading import Barrier

import paramiko
import pytest

from tests.sshd import serving
from tracker.errors import UsageError
from tracker.remote import sftp, ssh
from tracker.remote.config import SshConfig
from tracker.remote.copies import Copies
from tracker.remote.machine import Entry
from tracker.remote.mirror import mirror
from tracker.remote.ssh import SshMachine

LONG_AGO = 1_700_000_000
LARGE = random.Random(1).randbytes(30 * 2**20 + 17)


def put(folder, name, content=b"x", modified=LONG_AGO):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    if modified:
        os.utime(path, (modified, modified))
    return path


def names(result, home):
    return sorted(file.remote_path.removeprefix(f"{home}/") for file in result.files)


def test_a_copy_has_the_bytes_time_and_address_of_its_original(sshd, tmp_path):
    put(sshd.home, "train/trace.json", LARGE)
    (file,) = mirror(["node1"], "~/train/trace.json", tmp_path).files
    assert file.path_shown == f"node1:{sshd.home}/train/trace.json"
    assert file.location.read_bytes() == LARGE
    assert file.location.stat().st_mtime == LONG_AGO


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("~/t/*.json", ["t/a.json"]),
        ("t/", ["t/.hidden.json", "t/a.json", "t/b.log", "t/run[1]/c.json", "t/x/y/d.json"]),
        ("~/t/**/*.json", ["t/a.json", "t/run[1]/c.json", "t/x/y/d.json"]),
        ("~/t/*/c.json", ["t/run[1]/c.json"]),
        ("~/t/run[1]", ["t/run[1]/c.json"]),
        ("~/t/run[1]/*", ["t/run[1]/c.json"]),
        ("~/t/a.json/*", []),
        ("~/absent/*.json", []),
    ],
)
def test_patterns(sshd, tmp_path, pattern, expected):
    for name in ("a.json", ".hidden.json", "b.log", "run[1]/c.json", "x/y/d.json"):
        put(sshd.home / "t", name)
    result = mirror(["node1"], pattern, tmp_path)
    assert (names(result, sshd.home), result.errors) == (expected, {})


def test_odd_names_are_copied_and_odd_entries_are_passed_over(sshd, tmp_path):
    odd = ["$(touch no)", "-rf", "back\\slash", 'it\'s "so"', "new\nline", "данные 数据"]
    for name in odd:
        put(sshd.home, name, name.encode(), modified=None)
    put(sshd.home, os.fsdecode(b"latin\xe9"))
    os.mkfifo(sshd.home / "pipe")
    (sshd.home / "circle").symlink_to(sshd.home)
    (sshd.home / "dangling").symlink_to("absent")
    mirror(["node1"], "~", tmp_path)
    result = mirror(["node1"], "~", tmp_path)
    assert [file.location.read_text() for file in result.files] == odd
    assert result.fetched_bytes == 0
    (error,) = result.errors["node1"]
    assert "latin" in error and "not UTF-8" in error


def test_only_new_and_changed_files_are_fetched(sshd, tmp_path):
    put(sshd.home, "same", b"1")
    put(sshd.home, "rewritten", b"22")
    mirror(["node1"], "~", tmp_path)
    put(sshd.home, "rewritten", b"33", LONG_AGO + 5)
    put(sshd.home, "new", b"4444")
    result = mirror(["node1"], "~", tmp_path)
    assert {file.location.read_bytes(): file.fetched for file in result.files} == {
        b"1": False,
        b"33": True,
        b"4444": True,
    }
    assert result.fetched_bytes == 6


def test_a_change_within_the_same_second_is_seen(sshd, tmp_path):
    modified = put(sshd.home, "log", b"old", modified=None).stat().st_mtime + 60
    put(sshd.home, "log", b"old", modified)
    before = mirror(["node1"], "log", tmp_path).files[0].location.stat().st_mtime_ns
    put(sshd.home, "log", b"new", modified)
    (file,) = mirror(["node1"], "log", tmp_path).files
    assert file.location.read_bytes() == b"new"
    assert file.location.stat().st_mtime_ns != before


def test_of_a_grown_file_only_the_end_is_fetched(sshd, tmp_path):
    put(sshd.home, "log", LARGE[:-100])
    mirror(["node1"], "log", tmp_path)
    put(sshd.home, "log", LARGE)
    result = mirror(["node1"], "log", tmp_path)
    assert result.fetched_bytes == 100
    assert result.files[0].location.read_bytes() == LARGE


def test_a_file_may_become_a_folder_and_back(sshd, tmp_path):
    put(sshd.home, "out")
    mirror(["node1"], "~", tmp_path)
    (sshd.home / "out").unlink()
    inner = put(sshd.home, "out/a")
    assert names(mirror(["node1"], "~", tmp_path), sshd.home) == ["out/a"]
    inner.unlink()
    inner.parent.rmdir()
    put(sshd.home, "out")
    assert names(mirror(["node1"], "~", tmp_path), sshd.home) == ["out"]


def after_first_block(monkeypatch, action):
    blocks, actions = sftp.PipelinedReader.blocks, [action]

    def interrupted(self, offset, end):
        for block in blocks(self, offset, end):
            yield block
            if actions:
                actions.pop()()

    monkeypatch.setattr(sftp.PipelinedReader, "blocks", interrupted)


def test_a_broken_transfer_resumes_within_the_call(sshd, tmp_path, monkeypatch):
    put(sshd.home, "big", LARGE)
    after_first_block(monkeypatch, sshd.drop_connections)
    result = mirror(["node1"], "big", tmp_path)
    assert result.files[0].location.read_bytes() == LARGE
    assert result.fetched_bytes == len(LARGE)


@pytest.mark.parametrize("replaced", [False, True])
def test_the_next_call_resumes_unless_the_file_was_replaced(sshd, tmp_path, monkeypatch, replaced):
    put(sshd.home, "big", LARGE)
    after_first_block(monkeypatch, sshd.stop)
    broken = mirror(["node1"], "big", tmp_path)
    sshd.start()
    assert broken.files == [] and "node1" in broken.errors and broken.fetched_bytes > 0

    content = LARGE[::-1] if replaced else LARGE
    put(sshd.home, "big", content)
    result = mirror(["node1"], "big", tmp_path)
    assert result.files[0].location.read_bytes() == content
    assert result.fetched_bytes == len(LARGE) - (0 if replaced else broken.fetched_bytes)


def test_a_server_may_send_less_than_was_asked_for(sshd, tmp_path, monkeypatch):
    monkeypatch.setattr(sftp, "_REQUEST_BYTES", 2**20)
    put(sshd.home, "big", LARGE)
    assert mirror(["node1"], "big", tmp_path).files[0].location.read_bytes() == LARGE


def test_a_dead_host_does_not_stop_the_others(sshd, tmp_path):
    put(sshd.home, "a")
    result = mirror(["dead", "node1", "behind"], "a", tmp_path)
    assert [file.host for file in result.files] == ["node1", "behind"]
    assert list(result.errors) == ["dead"]
    assert "dead: cannot connect to 127.0.0.1" in result.errors["dead"][0]


def test_hosts_are_read_at_the_same_time(sshd, tmp_path, monkeypatch):
    put(sshd.home, "a")
    both_fetching, fetch = Barrier(2, timeout=60), Copies.fetch
    monkeypatch.setattr(Copies, "fetch", lambda *call: (both_fetching.wait(), fetch(*call))[1])
    files = mirror(["node1", "node2"], "a", tmp_path).files
    assert len({file.location for file in files}) == 2


def test_a_name_from_the_server_cannot_leave_its_folder(sshd, tmp_path, monkeypatch):
    put(sshd.home, "secret")
    put(sshd.home, "out/fine")
    attributes = paramiko.SFTPAttributes.from_stat((sshd.home / "secret").stat())
    listed = [b"../secret", os.fsencode(sshd.home / "secret"), b"..", b"", b"fine"]
    monkeypatch.setattr(ssh, "list_folder", lambda *_: [(name, attributes) for name in listed])
    assert names(mirror(["node1"], "out", tmp_path), sshd.home) == ["out/fine"]

    copies = Copies(SshMachine("node1", SshConfig()), tmp_path)
    with pytest.raises(OSError, match="leads out of its folder"):
        copies.fetch(Entry("/../../escaped", stat.S_IFREG, 1, 0))


def test_an_account_with_nothing_but_sftp(tmp_path):
    with serving(tmp_path / "s", f"ForceCommand internal-sftp -d {tmp_path}/s/home") as server:
        put(server.home, "a", b"old", modified=None)
        mirror(["node1"], "~/a", tmp_path, server.config)
        put(server.home, "a", b"new", modified=None)
        result = mirror(["node1"], "~/a", tmp_path, server.config)
    assert result.files[0].location.read_bytes() == b"new"


@pytest.mark.parametrize("host", ["", "..", "a b", "-oProxyCommand=x", "node1:99999", "a/b"])
def test_what_is_no_host_is_refused(sshd, tmp_path, host):
    with pytest.raises(UsageError, match="is not a host"):
        mirror([host], "a", tmp_path)


def test_the_mirror_takes_the_permissions_of_its_folder(sshd, tmp_path):
    put(sshd.home, "out/a")
    tmp_path.chmod(0o2770)
    mirror(["node1"], "out", tmp_path / "mirror")
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")} == {0o2770, 0o660}
