from tracker.api.base import WarehouseBase


class WebMethods(WarehouseBase):
    pass
