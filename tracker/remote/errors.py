"""The two ways in which a host fails as a whole."""

from tracker.errors import TrackerError


class HostError(TrackerError):
    """A host cannot be used."""

    def __init__(self, host: str, cause: str) -> None:
        super().__init__(host, cause)
        self.host, self.cause = host, cause

    def __str__(self) -> str:
        return f"{self.host}: {self.cause}"


class UnreachableError(HostError):
    """The connection failed or broke, so trying again may help."""
