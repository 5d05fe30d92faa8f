from pathlib import PurePosixPath

import pytest

from tracker.readers import Extract, SourceFile, all_readers


@pytest.fixture
def read_split(tmp_path_factory):
    """The readings of what `split_folder` or `split_database` returned."""
    scratch = tmp_path_factory.mktemp("extracts")

    def read(parts):
        readings = []
        for part in parts:
            path = location = part
            if isinstance(part, Extract):
                path, location = part.path, scratch / "extract"
                part.write(location)
            source = SourceFile(PurePosixPath(path), location, scratch)
            readings += next(r for r in all_readers() if r.recognises(source)).read(source)
        return readings

    read.last_extract = scratch / "extract"
    return read
