import pytest

from tests.monitors.files import reading_of


@pytest.fixture
def read(tmp_path):
    return lambda text, name="monitor.out": reading_of(tmp_path / name, text)
