from pathlib import Path

from tracker.errors import BadFileError
from tracker.ingest.files import FoundFile
from tracker.ingest.staging import StagedFile, StagingArea, read_into


def read_file(path, scratch=None, settings=None):
    """The readings of whichever reader takes the file. Parquet goes to `scratch`, or beside it."""
    path = Path(path)
    staged = StagedFile(FoundFile(str(path), path))
    read_into(staged, path, StagingArea(scratch or path.parent, settings or {}))
    if staged.failure:
        assert "please report" not in staged.failure, staged.failure
        raise BadFileError(staged.failure)
    return staged.readings
