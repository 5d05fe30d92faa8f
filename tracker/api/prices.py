from tracker.api.base import WarehouseBase


class PricesMethods(WarehouseBase):
    pass
