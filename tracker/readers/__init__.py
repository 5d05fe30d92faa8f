"""Input formats: a file in, tables out. Other packages can add one through an entry point."""

import importlib
import pkgutil
from functools import cache
from importlib.metadata import entry_points

from tracker.errors import BadFileError
from tracker.readers.reading import Extract, Reader, Reading
from tracker.readers.source import Bookmark, SourceFile

__all__ = ["BadFileError", "Bookmark", "Extract", "Reader", "Reading", "SourceFile"]

ENTRY_POINT_GROUP = "tracker.readers"


@cache
def all_readers() -> list[Reader]:
    """Every reader, in the order in which they are asked."""
    found = pkgutil.walk_packages(__path__, f"{__name__}.")
    modules = [importlib.import_module(module.name) for module in found]
    built_in = [module.READER for module in modules if hasattr(module, "READER")]
    added = [point.load() for point in entry_points(group=ENTRY_POINT_GROUP)]
    return sorted(added + built_in, key=lambda reader: -reader.priority)
