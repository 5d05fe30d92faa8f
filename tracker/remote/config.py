"""From a name such as `node1` or `ubuntu@node3:2222` to how ssh would reach it.

`ssh -G` reads the configuration, so every Host, Match and Include means what it does to ssh.
"""

import getpass
import hashlib
import logging
import os
import pwd
import re
import shutil
import socket
import subprocess
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from tracker.errors import UsageError
from tracker.remote.errors import UnreachableError

log = logging.getLogger(__name__)

_ADDRESS = re.compile(
    r"(?:ssh://)?(?:(?P<user>[^\s/:]+)@)?"
    r"(?:\[(?P<ipv6>[\w:.%]+)\]|(?P<host>\w[\w.+-]*))"
    r"(?::(?P<port>\d{1,5}))?"
)
_DEFAULT_KEYS = ["~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa"]
_CONNECT_S = 15
# `Match exec` and CanonicalizeHostname make ssh run commands and look names up.
_RESOLVE_S = 60

# Each keyword's values, as `ssh -G` prints them.
Options = dict[str, list[str]]


@dataclass(frozen=True)
class Target:
    name: str
    hostname: str
    port: int
    user: str
    key_files: list[Path]
    certificate_files: list[Path]
    only_key_files: bool
    agent_socket: str | None
    known_hosts_files: list[Path]
    host_key_alias: str | None
    jumps: list[str]
    proxy_command: str | None
    connect_timeout_s: float

    @property
    def known_as(self) -> str:
        """What known_hosts calls it."""
        plain = self.hostname if self.port == 22 else f"[{self.hostname}]:{self.port}"
        return self.host_key_alias or plain


def split_address(name: str) -> tuple[str | None, str, int | None]:
    """The user, host and port in a name. Those that it leaves out are None."""
    match = _ADDRESS.fullmatch(name)
    if not match or int(match["port"] or 0) > 65535:
        raise UsageError(f"{name!r} is not a host. Write one like node1 or ubuntu@node3:2222.")
    port = int(match["port"]) if match["port"] else None
    return match["user"], match["ipv6"] or match["host"], port


class SshConfig:
    """The file given, else the one in TRACKER_SSH_CONFIG, else those that ssh reads by itself."""

    def __init__(self, path: str | Path | None = None) -> None:
        named = path or os.environ.get("TRACKER_SSH_CONFIG")
        self.path = Path(named or "~/.ssh/config").expanduser().absolute()
        self._ssh = shutil.which("ssh")
        self._targets: dict[str, Target] = {}
        if named and not self.path.exists():
            raise self._unreadable("there is no such file")
        if named and not self._ssh:
            raise UsageError(
                f"Reading the ssh_config {self.path} needs `ssh`. Install OpenSSH's client, or "
                "name no ssh_config and write hosts like ubuntu@node3:2222."
            )
        if not self._ssh and self.path.exists():
            log.warning("%s is not used, since `ssh` is not installed to read it.", self.path)
        # By itself, ssh looks in the account's home folder, whatever $HOME says.
        has_moved = self.path.exists() and Path.home() != _account_home()
        # What ssh needs on its command line to see hosts as we do.
        self.ssh_options = ["-F", str(self.path)] if named or has_moved else []

    def target(self, name: str) -> Target:
        if name not in self._targets:
            options = self._resolved(self._ssh, name) if self._ssh else _without_config(name)
            self._targets[name] = _target(name, options)
        return self._targets[name]

    def _resolved(self, ssh: str, name: str) -> Options:
        user, host, port = split_address(name)
        stated = [*(["-l", user] if user else []), *(["-p", str(port)] if port else [])]
        try:
            done = subprocess.run(
                [ssh, "-G", "-T", *self.ssh_options, *stated, "--", host],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_RESOLVE_S,
                start_new_session=True,  # after Ctrl-C there are still runs to stop
            )
        except subprocess.TimeoutExpired:
            raise UnreachableError(
                name, f"`ssh -G {host}` did not end. Check the Match lines of {self.path}."
            ) from None
        if done.returncode:
            raise self._unreadable("; ".join(done.stderr.decode(errors="replace").splitlines()))
        options: Options = defaultdict(list)
        for line in os.fsdecode(done.stdout).splitlines():
            keyword, _, value = line.partition(" ")
            options[keyword].append(value)
        return options

    def _unreadable(self, cause: str) -> UsageError:
        return UsageError(
            f"Cannot read the ssh_config {self.path}: {cause.rstrip('.')}. Fix it, or name another."
        )


def _without_config(name: str) -> Options:
    user, host, port = split_address(name)
    return {
        "hostname": [host.lower()],
        "user": [user or getpass.getuser()],
        "port": [str(port or 22)],
        "identityfile": _DEFAULT_KEYS,
        "userknownhostsfile": ["~/.ssh/known_hosts ~/.ssh/known_hosts2"],
        "globalknownhostsfile": ["/etc/ssh/ssh_known_hosts"],
    }


def _target(name: str, options: Options) -> Target:
    first = {keyword: values[0] for keyword, values in options.items() if values[0] != "none"}
    tokens = _tokens(split_address(name)[1], first)

    def expanded(text: str) -> str:
        return re.sub("%(.)", lambda token: tokens.get(token[1], token[0]), text)

    def files(keyword: str) -> list[Path]:
        texts = [os.path.expandvars(expanded(text)) for text in options.get(keyword, [])]
        return [Path(os.path.expanduser(text)) for text in texts if text != "none"]  # noqa: PTH111

    known_hosts = [first.get(f"{whose}knownhostsfile", "") for whose in ("user", "global")]
    return Target(
        name=name,
        hostname=first["hostname"],
        port=int(first["port"]),
        user=first["user"],
        key_files=files("identityfile"),
        certificate_files=files("certificatefile"),
        only_key_files=first.get("identitiesonly") == "yes",
        agent_socket=_agent_socket(options.get("identityagent", ["SSH_AUTH_SOCK"])[0]),
        known_hosts_files=[file for text in known_hosts for file in _paths_in(text)],
        host_key_alias=first.get("hostkeyalias"),
        jumps=[jump for jump in expanded(first.get("proxyjump", "")).split(",") if jump],
        proxy_command=expanded(first.get("proxycommand", "")) or None,
        connect_timeout_s=float(first.get("connecttimeout", 0)) or _CONNECT_S,
    )


def _tokens(host: str, first: dict[str, str]) -> dict[str, str]:
    """What %h and the like stand for. `ssh -G` leaves them in key files and proxies."""
    here = socket.gethostname()
    connection = os.fsencode(here + first["hostname"] + first["port"] + first["user"])
    return {
        "%": "%",
        "C": hashlib.sha1(connection, usedforsecurity=False).hexdigest(),
        "d": str(_account_home()),
        "h": first["hostname"],
        "i": str(os.getuid()),
        "k": first.get("hostkeyalias", host),
        "L": here.partition(".")[0],
        "l": here,
        "n": host,
        "p": first["port"],
        "r": first["user"],
        "u": getpass.getuser(),
    }


def _account_home() -> Path:
    try:
        return Path(pwd.getpwuid(os.getuid()).pw_dir)
    except KeyError:  # a container's made-up user
        return Path.home()


def _paths_in(text: str) -> list[Path]:
    """ssh prints them without quotes, so a space parts two only where a new one starts."""
    return [Path(path).expanduser() for path in re.split(r" (?=/|~/)", text) if path]


def _agent_socket(setting: str) -> str | None:
    if setting == "SSH_AUTH_SOCK" or setting.startswith("$"):
        return os.environ.get(setting.strip("${}"))
    return None if setting == "none" else str(Path(setting).expanduser())
