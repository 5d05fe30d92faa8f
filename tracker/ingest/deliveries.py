from tracker.ingest.building import RunFiles as Delivery
from tracker.ingest.building import add_files as deliver

__all__ = ["Delivery", "deliver"]
