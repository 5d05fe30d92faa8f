"""Keeps a point's secrets out of what the warehouse stores. Its own scripts still get them."""

from collections.abc import Iterator
from typing import Any

from tracker.redaction import REDACTED, redact_params, redact_text
from tracker.sweeps.points import SweepPoint

# Shorter ones would match by chance.
_SHORTEST = 6


def without_secrets(text: str, point: SweepPoint) -> str:
    """A secret is also hidden where it stands without its name, as in `train {api_key}`."""
    named = point.params | point.env(point.values())
    for secret in sorted(_hidden_texts(named, redact_params(named)), key=len, reverse=True):
        text = text.replace(secret, REDACTED)
    return redact_text(text)


def storable_point(point: SweepPoint) -> SweepPoint:
    """For a run whose scripts are installed, and so need no secret again."""
    settings = point.settings
    commands = {name: getattr(settings, name) for name in ("command", "before", "stop", "after")}
    hidden = redact_params({**commands, "tracers": settings.tracers, "env": settings.env})
    changes = {
        "params": redact_params(point.params),
        "settings": settings.model_copy(update=hidden),
    }
    return point.model_copy(update=changes)


def _hidden_texts(value: Any, redacted: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _hidden_texts(item, redacted[name])
    elif isinstance(value, list):
        for item, shown in zip(value, redacted, strict=True):
            yield from _hidden_texts(item, shown)
    elif redacted == REDACTED and len(str(value)) >= _SHORTEST:
        yield str(value)
