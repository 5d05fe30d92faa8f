"""The two ways in which a host fails as a whole."""

from tracker.errors import TrackerError


class HostError(TrackerError):
    """A host cannot be used. The message starts with its name."""


class UnreachableError(HostError):
    """The connection failed or broke, so trying again may help."""
