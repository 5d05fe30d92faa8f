"""The Python API. Its methods have the commands' verbs and option names, a module to a subject."""

from tracker.api.advice import AdviceMethods
from tracker.api.calibration import CalibrationMethods
from tracker.api.collection import CollectionMethods
from tracker.api.ingestion import IngestionMethods
from tracker.api.logs import LogsMethods
from tracker.api.planning import PlanningMethods
from tracker.api.prices import PricesMethods
from tracker.api.reports import ReportsMethods
from tracker.api.sweeps import SweepsMethods
from tracker.api.traces import TracesMethods
from tracker.api.upkeep import UpkeepMethods
from tracker.api.web import WebMethods


class Warehouse(
    AdviceMethods,
    CalibrationMethods,
    CollectionMethods,
    IngestionMethods,
    LogsMethods,
    PlanningMethods,
    PricesMethods,
    ReportsMethods,
    SweepsMethods,
    TracesMethods,
    UpkeepMethods,
    WebMethods,
):
    """A warehouse folder. It holds nothing open, so each call sees the latest runs."""
