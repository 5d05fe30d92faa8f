from tracker.api.base import WarehouseBase


class TracesMethods(WarehouseBase):
    pass
