"""Looking at runs in a browser."""

import logging
from contextlib import closing
from pathlib import Path

from tracker.api.base import WarehouseBase

DEFAULT_PORT = 8471


class WebMethods(WarehouseBase):
    def ui(self, port: int = DEFAULT_PORT) -> None:
        """Serve the pages on 127.0.0.1 until interrupted. Port 0 takes any free one."""
        from tracker.web.server import listen

        server, address = listen(self._store, port)
        with closing(server):
            print(address, flush=True)
            logging.getLogger(__name__).info("Serving %s. Ctrl-C stops it.", self.path)
            server.run()

    def report(self, *refs: str, output: str | Path) -> Path:
        """Write these runs' pages, or an overview of all, as one self-contained HTML file."""
        from tracker.web.report import write_report

        return write_report(self._store(), refs, Path(output).expanduser())
