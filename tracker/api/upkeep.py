from tracker.api.base import WarehouseBase


class UpkeepMethods(WarehouseBase):
    pass
