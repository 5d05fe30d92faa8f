"""Logging from inside a training script. It needs only the standard library."""

from tracker.live.run import Run, start_run

__all__ = ["Run", "start_run"]
