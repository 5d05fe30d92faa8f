from tracker.api.base import WarehouseBase


class PlanningMethods(WarehouseBase):
    pass
