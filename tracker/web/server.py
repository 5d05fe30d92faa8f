"""Serving the pages on this machine's loopback address."""

import errno
import logging
from collections.abc import Callable

from waitress.server import BaseWSGIServer, create_server

from tracker.errors import TrackerError, UsageError
from tracker.store import Store
from tracker.web.app import create_app

HOST = "127.0.0.1"


def listen(open_store: Callable[[], Store], port: int) -> tuple[BaseWSGIServer, str]:
    """A server that answers once it is run, and its address. Port 0 takes any free one."""
    if not 0 <= port <= 65535:
        raise UsageError(f"A port is a number from 0 to 65535, not {port}.")
    # It warns whenever a request waits for a thread, which is no fault.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    try:
        server = create_server(create_app(open_store), host=HOST, port=port, ident="Tracker")
    except OSError as error:
        cause = "it is in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise TrackerError(
            f"Cannot listen on port {port}: {cause}. Give another with --port, or 0 for any."
        ) from None
    assert isinstance(server, BaseWSGIServer)
    return server, f"http://{HOST}:{server.getsockname()[1]}/"
