from tracker.api.base import WarehouseBase


class LogsMethods(WarehouseBase):
    pass
