from tracker.api.base import WarehouseBase


class CalibrationMethods(WarehouseBase):
    pass
