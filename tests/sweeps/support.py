import time

import psutil
import pytest

only_local = pytest.mark.parametrize("lab", ["local"], indirect=True)
only_ssh = pytest.mark.parametrize("lab", ["ssh"], indirect=True)

# Runs until the test lets it go.
HELD = "echo $$ >>started; until [ -e go ]; do sleep 0.05; done; echo done"
TRACER = "trap 'echo untraced >>order; exit' INT; echo traced >>order; while :; do sleep 0.1; done"


def wait_for(path):
    """The file's text, once it has some."""
    for _ in range(2400):
        if path.exists() and (text := path.read_text()):
            return text
        time.sleep(0.05)
    raise TimeoutError(path)


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
