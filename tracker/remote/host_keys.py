"""Checks a host's key against known_hosts, which is never written.

paramiko's own reader misses wildcards and fails on lines that start with a marker.
"""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import paramiko

from tracker.remote.config import Target, split_address
from tracker.remote.errors import HostError


@dataclass(frozen=True)
class KnownKey:
    marker: str | None
    kind: str
    base64: str
    file: str
    # Listed under the host's bare name, though it listens on another port than 22.
    is_for_other_port: bool = False


def known_keys(target: Target) -> list[KnownKey]:
    """The host's keys. As in ssh, those without its port count if it has none with the port."""
    known = list(_entries(target, target.known_as))
    if target.known_as == target.host_key_alias or target.port == 22:
        return known
    if any(key.marker is None for key in known):
        return known
    bare = _entries(target, target.hostname)
    return known + [replace(key, is_for_other_port=True) for key in bare]


def check_host_key(
    target: Target, offered: paramiko.PKey, known: list[KnownKey], ssh_options: list[str]
) -> None:
    markers = {key.marker for key in known if key.base64 == offered.get_base64()}
    if "@revoked" in markers:
        raise HostError(
            target.name,
            f"its host key {offered.fingerprint} is marked as revoked in "
            "known_hosts. Ask the host's administrator for a new one.",
        )
    if None in markers:
        return
    known = [key for key in known if not key.is_for_other_port]
    if earlier := next((key for key in known if key.marker is None), None):
        forget = shlex.join(["ssh-keygen", "-R", target.known_as, "-f", earlier.file])
        raise HostError(
            target.name,
            f"its host key has changed, to {offered.fingerprint}. Someone may be "
            f"intercepting the connection. If the host was reinstalled, run `{forget}`, then "
            f"`{_ssh_command(target, ssh_options)}` to accept the new key.",
        )
    if known:
        # ssh would trust the certificate and record nothing, so ask it for the plain key.
        ssh_options = [*ssh_options, "-o", f"HostKeyAlgorithms={offered.get_name()}"]
    file = next(iter(target.known_hosts_files), "the file in UserKnownHostsFile")
    raise HostError(
        target.name,
        f"unknown host key {offered.fingerprint}. Run "
        f"`{_ssh_command(target, ssh_options)}` once, check the fingerprint and accept it, "
        f"which adds it to {file}.",
    )


def _ssh_command(target: Target, options: list[str]) -> str:
    _, _, port = split_address(target.name)
    address = f"ssh://{target.name.removeprefix('ssh://')}" if port else target.name
    return shlex.join(["ssh", *options, address])


def _entries(target: Target, name: str) -> Iterator[KnownKey]:
    for file in target.known_hosts_files:
        if not file.is_file():
            continue
        for line in file.read_text(errors="replace").splitlines():
            fields = line.split()
            marker = fields.pop(0) if line.lstrip().startswith("@") else None
            if len(fields) >= 3 and _names_host(fields[0], name.lower()):
                yield KnownKey(marker, fields[1], fields[2], str(file))


def _names_host(patterns: str, host: str) -> bool:
    if patterns.startswith("#"):
        return False
    if patterns.startswith("|1|"):
        try:
            return paramiko.HostKeys.hash_host(host, patterns) == patterns
        except (ValueError, AssertionError):  # a damaged line, which ssh skips too
            return False
    matching = [
        pattern
        for pattern in patterns.lower().split(",")
        if fnmatchcase(host, pattern.removeprefix("!").replace("[", "[[]"))
    ]
    return bool(matching) and not any(pattern.startswith("!") for pattern in matching)
