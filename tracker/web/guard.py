"""Keeping out other web sites, which could use the user's browser, and people without the token."""

import hashlib
import hmac
import re

from flask import Response, current_app, redirect, request
from werkzeug import Response as BaseResponse

from tracker.web.addresses import address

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
    """Refuse requests that another site made. Any port will do, since a tunnel may change it.

    With a token any host name will do too: a site that points its name here gets no cookie.
    """
    host, origin = request.headers.get("Host", ""), request.headers.get("Origin")
    is_own_host = current_app.config["token"] or _LOOPBACK.fullmatch(host)
    # Another site may link to a page, but not load it as an image or a script, which has no Origin.
    is_embedded = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and (
        request.headers.get("Sec-Fetch-Dest") != "document"
    )
    if is_own_host and origin in (None, f"http://{host}", f"https://{host}") and not is_embedded:
        return None
    message = (
        "Tracker answers only its own pages, at localhost or 127.0.0.1. From another machine, "
        "use an SSH tunnel (ssh -L PORT:127.0.0.1:PORT HOST), or give it --host and --token.\n"
    )
    return Response(message, 403, mimetype="text/plain")


def require_token() -> BaseResponse | None:
    """Trade a token in the address for a cookie, so that addresses can be shared without it."""
    if not (token := current_app.config["token"]):
        return None
    # Servers on one host share their cookies, whatever their ports.
    cookie, proof = f"tracker-{request.environ['SERVER_PORT']}", _digest(token)
    if hmac.compare_digest(_digest(request.args.get("token", "")), proof):
        rest = {name: values for name, values in request.args.lists() if name != "token"}
        response = redirect(address("/" + request.path.lstrip("/\\"), **rest), 303)
        response.set_cookie(cookie, proof, httponly=True, samesite="Lax")
        return response
    bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
    offered = (_digest(bearer), request.cookies.get(cookie, ""))
    if any(hmac.compare_digest(text.encode(), proof.encode()) for text in offered):
        return None
    message = "These pages need a token. Open the address that `tracker ui` printed.\n"
    return Response(message, 401, {"WWW-Authenticate": "Bearer"}, mimetype="text/plain")


def add_policy(response: Response) -> Response:
    response.headers.update(_HEADERS)
    return response


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
