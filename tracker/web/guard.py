"""Keeping other web sites from using the server through the user's browser."""

import re

from flask import Response, request

_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d{1,5})?", re.IGNORECASE)
# Plotly sets styles on its elements, and makes a chart's picture through a data address.
CONTENT_POLICY = "default-src 'none'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:"
_HEADERS = {
    "Content-Security-Policy": f"{CONTENT_POLICY}; script-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


def refuse_foreigners() -> Response | None:
    """Any port will do in Host, since the near end of an SSH tunnel may have another."""
    host, origin = request.headers.get("Host", ""), request.headers.get("Origin")
    # Another site may link to a page, but not load it as an image or a script, which has no Origin.
    is_embedded = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and (
        request.headers.get("Sec-Fetch-Dest") != "document"
    )
    if _LOOPBACK.fullmatch(host) and origin in (None, f"http://{host}") and not is_embedded:
        return None
    message = (
        "Tracker answers only its own pages, at localhost or 127.0.0.1. From another machine, "
        "use an SSH tunnel: ssh -L PORT:127.0.0.1:PORT HOST\n"
    )
    return Response(message, 403, mimetype="text/plain")


def add_policy(response: Response) -> Response:
    response.headers.update(_HEADERS)
    return response
