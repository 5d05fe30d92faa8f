from tracker.api.base import WarehouseBase


class CollectionMethods(WarehouseBase):
    pass
