from __future__ import annotations

from datetime import date as Date
from pathlib import Path
from typing import TYPE_CHECKING

from tracker.api.base import WarehouseBase

if TYPE_CHECKING:
    import pandas as pd

    from tracker.results import Table


class PricesMethods(WarehouseBase):
    """The catalogue of machines and their prices."""

    def prices(self, instance: str | None = None, *, history: bool = False) -> pd.DataFrame:
        """Machines with their specs and latest prices or, with `history`, every dated price.

        `instance` keeps those whose names contain it.
        """
        return self._prices(instance, history).frame()

    def set_price(
        self,
        instance: str,
        usd_per_hour: float,
        *,
        spot: bool = False,
        date: Date | str | None = None,
        source: str | None = None,
        gpus: float | None = None,
        gpu_name: str | None = None,
        vcpus: int | None = None,
        memory_gib: float | None = None,
        reprice: bool = False,
    ) -> None:
        """Note one machine's hourly price from `date` on, by default today.

        Runs that had no price get one. The others keep theirs, unless `reprice` is set.
        """
        from tracker.upkeep.price_lists import set_price

        entry = {
            "instance_type": instance,
            "spot_usd_per_hour" if spot else "usd_per_hour": usd_per_hour,
            "price_date": date,
            "source": source or "tracker prices set",
            "gpus": gpus,
            "gpu_name": gpu_name,
            "vcpus": vcpus,
            "memory_gib": memory_gib,
        }
        set_price(self._store(), entry, reprice)

    def import_prices(self, path: str | Path, *, reprice: bool = False) -> int:
        """Add the rows of a CSV file, each as `set_price` would. Returns how many there were."""
        from tracker.upkeep.price_lists import import_prices

        return import_prices(self._store(), Path(path).expanduser(), reprice)

    def _prices(self, instance: str | None, history: bool) -> Table:
        from tracker.store.prices import list_prices

        return list_prices(self._store(), instance, history)
