"""Opens an authenticated SSH transport, through whatever jump hosts lie on the way."""

import copy
import logging
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from paramiko.agent import AgentSSH

from tracker.remote.config import SshConfig, Target
from tracker.remote.errors import HostError, UnreachableError
from tracker.remote.host_keys import check_host_key, known_keys

# A larger window, or larger packets with it, can hang paramiko.
WINDOW_BYTES = 16 * 2**20
_KEEPALIVE_S = 30
_MOST_JUMPS = 10
# What paramiko raises for a key that is missing, locked, damaged or of another kind.
_UNUSABLE_KEY = (
    OSError,
    LookupError,
    TypeError,
    ValueError,
    UnsupportedAlgorithm,
    paramiko.SSHException,
)

# paramiko logs a traceback for each failure that it also raises.
logging.getLogger("paramiko").setLevel(logging.CRITICAL)


def log_in(name: str, config: SshConfig, cleanup: ExitStack) -> paramiko.Transport:
    """Closing `cleanup` closes the transport and all that carries it."""
    transport = None
    for target in _route(name, config):
        try:
            transport = _handshake(target, _dial(target, transport, cleanup), config, cleanup)
            _authenticate(transport, target)
        except (OSError, EOFError, paramiko.SSHException) as error:
            jump = "" if target.name == name else f"its jump host {target.name} at "
            cause = getattr(error, "strerror", None) or str(error) or "the connection was closed"
            raise UnreachableError(
                name,
                f"cannot connect to {jump}{target.hostname} port {target.port}: "
                f"{cause.rstrip('.')}. Check that it is up and that ssh reaches it.",
            ) from None
    assert transport is not None
    return transport


def _route(name: str, config: SshConfig) -> list[Target]:
    """As in ssh, only the first of several jump hosts is reached by jumps of its own."""
    route = [config.target(name)]
    while route[0].jumps:
        route[:0] = [config.target(jump) for jump in route[0].jumps]
        if len(route) > _MOST_JUMPS:
            raise HostError(name, f"its ProxyJump leads in a circle. Fix {config.path}.")
    return route


def _dial(target: Target, through: paramiko.Transport | None, cleanup: ExitStack) -> Any:
    address = (target.hostname, target.port)
    if through:
        return through.open_channel(
            "direct-tcpip", address, ("127.0.0.1", 0), timeout=target.connect_timeout_s
        )
    if target.proxy_command:
        return _start_proxy(target.proxy_command, cleanup)
    connection = cleanup.enter_context(socket.create_connection(address, target.connect_timeout_s))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def _start_proxy(command: str, cleanup: ExitStack) -> socket.socket:
    """paramiko's ProxyCommand uses no shell, and spins when the command ends."""
    ours, theirs = socket.socketpair()
    with theirs:
        # In its own session it outlives Ctrl-C, after which we still have runs to stop.
        proxy = subprocess.Popen(
            command,
            shell=True,
            stdin=theirs.fileno(),
            stdout=theirs.fileno(),
            start_new_session=True,
        )
    cleanup.callback(proxy.wait)
    cleanup.callback(proxy.kill)
    return cleanup.enter_context(ours)


def _handshake(
    target: Target, link: Any, config: SshConfig, cleanup: ExitStack
) -> paramiko.Transport:
    transport = paramiko.Transport(link, default_window_size=WINDOW_BYTES)
    cleanup.callback(transport.close)
    transport.banner_timeout = target.connect_timeout_s
    known = known_keys(target)
    kinds = {key.kind for key in known if key.marker is None}
    options = transport.get_security_options()
    # AES-GCM needs no separate MAC, which makes it by far the fastest in paramiko.
    options.ciphers = sorted(options.ciphers, key=lambda cipher: "gcm" not in cipher)
    options.key_types = sorted(
        options.key_types,
        key=lambda kind: ("ssh-rsa" if kind.startswith("rsa-") else kind) not in kinds,
    )
    transport.start_client()
    check_host_key(target, transport.get_remote_server_key(), known, config.ssh_options)
    transport.set_keepalive(_KEEPALIVE_S)
    return transport


def _authenticate(transport: paramiko.Transport, target: Target) -> None:
    with ExitStack() as cleanup:
        for key in _keys(target, cleanup):
            with suppress(paramiko.AuthenticationException):
                transport.auth_publickey(target.user, key)
            if transport.is_authenticated():
                return
    files = ", ".join(str(file) for file in target.key_files if file.exists()) or "no key file"
    raise HostError(
        target.name,
        f"no key was accepted for user {target.user} (tried {files}, and the "
        "agent if there is one). Set User and IdentityFile in ssh_config. A key with a "
        "passphrase must be added to the agent with ssh-add.",
    )


def _keys(target: Target, cleanup: ExitStack) -> Iterator[paramiko.PKey]:
    """Each key file with each of its certificates and then alone, and last the agent's keys."""
    locked = []
    for named in target.key_files:
        file = named.with_name(named.name.removesuffix("-cert.pub"))
        if key := _private_key(file):
            yield from _certified(key, target.certificate_files or [Path(f"{file}-cert.pub")])
            yield key
        else:
            locked.append(_public_half(file))
    for key in _agent_keys(target.agent_socket, cleanup):
        if not target.only_key_files or any(key.get_base64() in public for public in locked):
            yield key


def _private_key(file: Path) -> paramiko.PKey | None:
    """`PKey.from_path` would attach a certificate, which the key could not be offered without."""
    for kind in (paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey):
        with suppress(*_UNUSABLE_KEY):
            return kind.from_private_key_file(str(file))
    return None


def _certified(key: paramiko.PKey, certificates: list[Path]) -> Iterator[paramiko.PKey]:
    for certificate in filter(Path.is_file, certificates):
        with suppress(OSError, ValueError):  # damaged, or for another kind of key
            certified = copy.copy(key)
            certified.load_certificate(str(certificate))
            yield certified


def _public_half(file: Path) -> str:
    public = file if file.suffix == ".pub" else file.with_name(file.name + ".pub")
    return public.read_text(errors="replace") if public.is_file() else ""


def _agent_keys(path: str | None, cleanup: ExitStack) -> tuple[paramiko.AgentKey, ...]:
    if not path:
        return ()
    connection = cleanup.enter_context(socket.socket(socket.AF_UNIX))
    agent = AgentSSH()
    with suppress(OSError, paramiko.SSHException):
        connection.connect(path)
        # paramiko.Agent would only ever look at SSH_AUTH_SOCK, not at IdentityAgent.
        agent._connect(connection)  # type: ignore[attr-defined]
    return agent.get_keys()
