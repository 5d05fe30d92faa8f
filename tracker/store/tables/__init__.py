"""The private tables. Alembic creates them; views in `sql/` are what users query.

They have no foreign keys and no indexes, which would block most of DuckDB's ALTER statements.
`tracker check` verifies the references instead.
"""

import importlib
import pkgutil

from tracker.store.tables.base import Table

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)

metadata = Table.metadata
