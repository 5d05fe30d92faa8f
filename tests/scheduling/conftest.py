import runpy

import pytest


@pytest.fixture(scope="session")
def referee(shared):
    """The functions of an independent statement of the rules."""
    return runpy.run_path(str(shared / "tools" / "referee.py"))
