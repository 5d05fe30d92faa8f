from tracker.api.base import WarehouseBase


class SweepsMethods(WarehouseBase):
    pass
