import os
import pwd
import shutil
import subprocess
from pathlib import Path

import paramiko
import pytest

from tests.sshd import make_key, serving
from tracker.errors import UsageError
from tracker.remote.config import SshConfig
from tracker.remote.errors import HostError
from tracker.remote.ssh import SshMachine


@pytest.fixture
def greet(sshd, tmp_path):
    """Runs a command on a host, with these settings on top of the server's ssh_config."""

    def greet(host="node1", settings="", key=sshd.key):
        config = tmp_path / "config"
        config.write_text(sshd.client_settings(settings).replace(str(sshd.key), str(key)))
        with SshMachine(host, SshConfig(config)) as machine:
            return machine.run("printf hello")

    return greet


@pytest.fixture
def knowing(sshd, greet, tmp_path):
    def greet_with_known_hosts(text):
        (tmp_path / "known hosts").write_text(text)
        return greet(settings=f'UserKnownHostsFile "{tmp_path}/known hosts"')

    return greet_with_known_hosts


def test_user_and_port_in_the_name_outrank_the_file(sshd, greet):
    assert greet(f"{sshd.user}@dead:{sshd.port}", "User nobody") == "hello"


def test_the_default_file_with_includes_and_comments(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("TRACKER_SSH_CONFIG", raising=False)
    (tmp_path / ".ssh/more").mkdir(parents=True)
    (tmp_path / ".ssh/more/lab").write_text("Host gpu*\n  HostName %h.lab\n  Port=2200 # odd\n")
    (tmp_path / ".ssh/config").write_text(f"Include {tmp_path}/.ssh/more/*\nUser ada\r\n")
    gpu, other = SshConfig().target("gpu1"), SshConfig().target("other")
    assert (gpu.hostname, gpu.port, gpu.user) == ("gpu1.lab", 2200, "ada")
    assert (other.hostname, other.port, other.user) == ("other", 22, "ada")


def test_a_missing_or_broken_file_is_named(tmp_path):
    with pytest.raises(UsageError, match="absent"):
        SshConfig(tmp_path / "absent")
    (tmp_path / "broken").write_text("Port many")
    with pytest.raises(UsageError, match=r"broken.*many"):
        SshConfig(tmp_path / "broken").target("node1")


def test_jumps_really_pass_through_the_jump_host(greet):
    assert greet("far", "Host far\n ProxyJump behind,node2") == "hello"
    with pytest.raises(HostError, match="far: cannot connect to its jump host dead"):
        greet("far", "Host far\n ProxyJump dead")
    with pytest.raises(HostError, match="circle"):
        greet("far", "ProxyJump far")


def test_proxy_command(sshd, greet):
    assert greet(settings=f"ProxyCommand ssh -F {sshd.config} -W %h:%p node2") == "hello"
    with pytest.raises(HostError, match="cannot connect"):
        greet(settings="ProxyCommand false")


def test_an_unknown_host_key_is_refused_with_advice(knowing):
    with pytest.raises(HostError, match=r"unknown host key SHA256:.*Run `ssh -F \S+ node1` once"):
        knowing("")


def test_a_changed_host_key_is_refused_with_advice(sshd, knowing, tmp_path):
    with pytest.raises(HostError, match=r"host key has changed.*ssh-keygen -R"):
        knowing(f"[127.0.0.1]:{sshd.port} {make_key(tmp_path / 'other')}")


def test_hashed_wildcard_and_marked_lines_of_known_hosts(sshd, knowing):
    name, key = f"[127.0.0.1]:{sshd.port}", sshd.host_key
    assert knowing(f"|1|broken| x y\n{paramiko.HostKeys.hash_host(name)} {key}") == "hello"
    assert knowing(f"# note\n@cert-authority * {key}other,[127.0.0.?]:* {key}") == "hello"
    with pytest.raises(HostError, match="unknown host key"):
        knowing(f"*,!{name},!127.0.0.1 {key}")
    with pytest.raises(HostError, match="revoked"):
        knowing(f"{name} {key}@revoked * {key}")


def test_rsa_keys_on_a_host_that_also_has_others(tmp_path):
    host_key = make_key(tmp_path / "host_rsa", "rsa")
    with serving(tmp_path / "s", f"HostKey {tmp_path}/host_rsa") as server:
        server.known_hosts.write_text(f"[127.0.0.1]:{server.port} {host_key}")
        server.key.unlink()
        server.authorized_keys.write_text(make_key(server.key, "rsa"))
        with SshMachine("node1", SshConfig(server.config)) as machine:
            assert machine.home == str(server.home)


def test_a_key_with_a_passphrase_is_refused_with_advice(greet, tmp_path):
    make_key(tmp_path / "locked", passphrase="open sesame")
    with pytest.raises(HostError, match=r"no key was accepted.*ssh-add"):
        greet(key=tmp_path / "locked")


def test_keys_come_from_the_agent(sshd, greet, tmp_path, monkeypatch):
    socket = sshd.folder / "agent"
    monkeypatch.setenv("SSH_AUTH_SOCK", str(socket))
    with subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.PIPE) as agent:
        try:
            agent.stdout.readline()  # it speaks once it listens
            subprocess.run(["ssh-add", "-q", sshd.key], check=True)
            absent, only = tmp_path / "absent", f"IdentitiesOnly yes\nIdentityAgent {socket}"
            assert greet(settings="IdentityAgent SSH_AUTH_SOCK", key=absent) == "hello"
            assert greet(settings=only, key=f"{sshd.key}.pub") == "hello"
            with pytest.raises(HostError, match="no key was accepted"):
                greet(settings=only, key=absent)
        finally:
            agent.terminate()


@pytest.fixture
def resolve(tmp_path):
    def resolve(text, host):
        (tmp_path / "config").write_text(text)
        return SshConfig(tmp_path / "config").target(host)

    if not shutil.which("ssh"):
        pytest.skip("OpenSSH's client is not installed (on Debian: apt-get install openssh-client)")
    return resolve


def test_a_block_applies_only_to_the_hosts_that_it_names(resolve, tmp_path):
    (tmp_path / "included").write_text("Host *\n Port 2200")
    text = f"Match Host one\n User ada\n Include {tmp_path}/included\nHost *\n User bob"
    one, other = resolve(text, "one"), resolve(text, "other")
    assert [(one.user, one.port), (other.user, other.port)] == [("ada", 2200), ("bob", 22)]


@pytest.mark.parametrize(("first", "command"), [("none", None), ("via %n %h", "via a a.lab")])
def test_an_earlier_proxy_command_beats_a_later_jump(resolve, first, command):
    target = resolve(f"Host a\n ProxyCommand {first}\nHost *\n ProxyJump b\n HostName %h.lab", "a")
    assert (target.jumps, target.proxy_command) == ([], command)


def test_tokens_and_times_are_worked_out(resolve):
    target = resolve(
        "HostName %h.lab\nConnectTimeout 1m\nIdentityFile %d/%n-%r%%\nProxyJump gate-%n\n"
        "UserKnownHostsFile /keys/%h\nIdentityAgent /agents/%n",
        "ada@a",
    )
    assert target.connect_timeout_s == 60
    assert target.key_files == [Path(pwd.getpwuid(os.getuid()).pw_dir, "a-ada%")]
    assert (target.jumps, target.agent_socket) == (["gate-a"], "/agents/a")
    assert target.known_hosts_files[0] == Path("/keys/a.lab")


def test_a_plain_host_name_needs_no_ssh(sshd, tmp_path, monkeypatch):
    (tmp_path / ".ssh").mkdir()
    shutil.copy(sshd.key, tmp_path / ".ssh/id_ed25519")
    shutil.copy(sshd.known_hosts, tmp_path / ".ssh/known_hosts")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match="needs `ssh`"):
        SshConfig()
    monkeypatch.delenv("TRACKER_SSH_CONFIG")
    with SshMachine(f"{sshd.user}@127.0.0.1:{sshd.port}", SshConfig()) as machine:
        assert machine.run("printf hello") == "hello"


def test_a_known_host_without_its_port_counts_until_it_has_one(sshd, knowing, tmp_path):
    other = make_key(tmp_path / "other")
    assert knowing(f"127.0.0.1 {sshd.host_key}") == "hello"
    with pytest.raises(HostError, match="unknown host key"):
        knowing(f"127.0.0.1 {other}")
    with pytest.raises(HostError, match="has changed"):
        knowing(f"127.0.0.1 {sshd.host_key}[127.0.0.1]:{sshd.port} {other}")


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa", "rsa"])
def test_a_certificate_is_offered_and_an_expired_one_does_not_hide_its_key(tmp_path, kind):
    make_key(tmp_path / "authority")
    with serving(tmp_path / "s", f"TrustedUserCAKeys {tmp_path}/authority.pub") as server:
        server.key.unlink()
        public = make_key(server.key, kind)
        for validity, authorized in [("-1d:+1d", ""), ("-2d:-1d", public)]:
            sign = ["ssh-keygen", "-q", "-s", tmp_path / "authority", "-I", "id", "-n", server.user]
            subprocess.run([*sign, "-V", validity, f"{server.key}.pub"], check=True)
            server.authorized_keys.write_text(authorized)
            with SshMachine("node1", SshConfig(server.config)) as machine:
                assert machine.run("printf hello") == "hello"
