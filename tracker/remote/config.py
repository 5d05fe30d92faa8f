"""From a name such as `node1` or `ubuntu@node3:2222` to what ssh_config says about it."""

import getpass
import glob
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import paramiko

from tracker.errors import UsageError

_ADDRESS = re.compile(
    r"(?:ssh://)?(?:(?P<user>[^\s/:]+)@)?"
    r"(?:\[(?P<ipv6>[\w:.%]+)\]|(?P<host>\w[\w.+-]*))"
    r"(?::(?P<port>\d{1,5}))?"
)
_SETTING = re.compile(r"\s*(\w+)[\s=]+(.*)")
_DEFAULT_KEYS = ["~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa"]
_INCLUDE_DEPTH = 16


@dataclass(frozen=True)
class Target:
    name: str
    hostname: str
    port: int
    user: str
    key_files: list[Path]
    only_key_files: bool
    agent_socket: str | None
    known_hosts_files: list[Path]
    # What known_hosts calls it.
    known_as: str
    jumps: list[str]
    proxy_command: str | None
    connect_timeout_s: float


def split_address(name: str) -> tuple[str | None, str, int | None]:
    """The user, host and port in a name. Those that it leaves out are None."""
    match = _ADDRESS.fullmatch(name)
    if not match or int(match["port"] or 0) > 65535:
        raise UsageError(f"{name!r} is not a host. Write one like node1 or ubuntu@node3:2222.")
    port = int(match["port"]) if match["port"] else None
    return match["user"], match["ipv6"] or match["host"], port


class SshConfig:
    """The file given, else the one in TRACKER_SSH_CONFIG, else ~/.ssh/config if there is one."""

    def __init__(self, path: str | Path | None = None) -> None:
        named = path or os.environ.get("TRACKER_SSH_CONFIG")
        self.path = Path(named or "~/.ssh/config").expanduser().absolute()
        # What ssh needs on its command line to see hosts as we do.
        self.ssh_options = ["-F", str(self.path)] if named else []
        try:
            self._lines = (
                list(_lines_with_includes(self.path)) if named or self.path.exists() else []
            )
        except (OSError, ValueError) as error:
            raise self._unreadable(error) from None

    def target(self, name: str) -> Target:
        user, host, port = split_address(name)
        # The first value of a setting wins, so what the name itself says goes on top.
        stated = [f"{key} {value}" for key, value in (("User", user), ("Port", port)) if value]
        try:
            config = paramiko.SSHConfig.from_text("\n".join(stated + self._lines))
            return _target(name, config.lookup(host))
        except (paramiko.SSHException, ValueError, KeyError) as error:
            raise self._unreadable(error) from None

    def _unreadable(self, error: Exception) -> UsageError:
        return UsageError(
            f"Cannot read the ssh_config {self.path}: {error}. Mend it, or name another."
        )


def _lines_with_includes(path: Path, depth: int = 0) -> Iterator[str]:
    """paramiko knows neither Include nor comments at the end of a line."""
    if depth > _INCLUDE_DEPTH:
        raise ValueError(f"{path} includes itself")
    block = "Host *"
    for line in path.read_text(encoding="utf-8-sig", errors="replace").splitlines():
        setting = _SETTING.match(line)
        keyword = setting[1].lower() if setting else ""
        if keyword != "proxycommand":
            line = re.sub(r'\s#[^"]*$', "", line)
        if keyword in ("host", "match"):
            block = line
        if setting and keyword == "include":
            for pattern in shlex.split(setting[2], comments=True):
                whole = Path("~/.ssh").expanduser() / Path(pattern).expanduser()
                for included in sorted(glob.glob(str(whole))):  # noqa: PTH207
                    yield from _lines_with_includes(Path(included), depth + 1)
                    yield block
        else:
            yield line


def _target(name: str, options: paramiko.SSHConfigDict) -> Target:
    hostname, port = options["hostname"], int(options.get("port", 22))
    known_hosts = [
        *_words(options.get("userknownhostsfile", "~/.ssh/known_hosts ~/.ssh/known_hosts2")),
        *_words(options.get("globalknownhostsfile", "/etc/ssh/ssh_known_hosts")),
    ]
    jumps = options.get("proxyjump", "none")
    return Target(
        name=name,
        hostname=hostname,
        port=port,
        user=options.get("user") or getpass.getuser(),
        key_files=[Path(key).expanduser() for key in options.get("identityfile", _DEFAULT_KEYS)],
        only_key_files=options.get("identitiesonly", "no").lower() == "yes",
        agent_socket=_agent_socket(options.get("identityagent", "SSH_AUTH_SOCK")),
        known_hosts_files=[Path(file).expanduser() for file in known_hosts],
        known_as=options.get("hostkeyalias")
        or (hostname if port == 22 else f"[{hostname}]:{port}"),
        jumps=[] if jumps.lower() == "none" else [jump.strip() for jump in jumps.split(",")],
        proxy_command=options.get("proxycommand"),
        connect_timeout_s=float(options.get("connecttimeout", 0)) or 15,
    )


def _words(paths: str) -> list[str]:
    # paramiko strips the outer quotes, so a space parts two paths only where a new one starts.
    return [path for word in re.split(r'"?\s+"?(?=[/~])', paths) if (path := word.strip('"'))]


def _agent_socket(setting: str) -> str | None:
    if setting == "SSH_AUTH_SOCK" or setting.startswith("$"):
        return os.environ.get(setting.strip("${}"))
    return None if setting == "none" else str(Path(setting).expanduser())
