"""Whether the script is ending in failure, which Python does not tell its exit handlers."""

import builtins
import functools
import sys
from collections.abc import Callable
from typing import Any

_last_exit: SystemExit | None = None


@functools.cache
def watch() -> None:
    """From now on, `sys.exit` and `exit` are noticed. They work as before."""
    for module in (sys, builtins):
        if hasattr(module, "exit"):
            module.exit = _noticed(module.exit)  # type: ignore[attr-defined]


def is_failure(error: BaseException | None) -> bool:
    return error is not None and not (isinstance(error, SystemExit) and error.code in (None, 0))


def script_failed() -> bool:
    # Python keeps an uncaught exception in sys.last_value; at a prompt, that ended nothing.
    if hasattr(sys, "last_value") and not hasattr(sys, "ps1"):
        return True
    # An exit that was caught, or that ended only a thread, never got to the outermost frame.
    trace = _last_exit and _last_exit.__traceback__
    return bool(trace and trace.tb_frame.f_back is None) and is_failure(_last_exit)


def _noticed(leave: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(leave)
    def noticing(*args: Any, **kwargs: Any) -> None:
        global _last_exit
        try:
            leave(*args, **kwargs)
        except SystemExit as error:
            _last_exit = error
            raise

    return noticing
