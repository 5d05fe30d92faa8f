"""Looking at runs in a browser."""

from pathlib import Path

from tracker.api.base import WarehouseBase

DEFAULT_PORT = 8471


class WebMethods(WarehouseBase):
    def ui(
        self, port: int = DEFAULT_PORT, *, host: str = "127.0.0.1", token: str | bool | None = None
    ) -> None:
        """Serve the pages until interrupted. Port 0 takes any free one.

        With a `token`, only those who have it can read them; True makes one up. A `host` that
        other machines can reach requires one.
        """
        from tracker.web.server import serve

        serve(self._store, port, host, token)

    def report(self, *refs: str, output: str | Path) -> Path:
        """Write these runs' pages, or an overview of all, as one self-contained HTML file."""
        from tracker.web.report import write_report

        return write_report(self._store(), refs, Path(output).expanduser())
