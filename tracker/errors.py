"""The errors that users are meant to see. Each message gives the cause and the next step."""

import difflib
from collections.abc import Iterable


class TrackerError(Exception):
    """Something failed; whatever else the call did is kept."""


class UsageError(TrackerError):
    """The call itself is wrong, and nothing was done."""


class BadFileError(TrackerError):
    """A file of a known kind that cannot be read. Whoever reports it adds the file's path."""


def require_utf8(*texts: str | None) -> None:
    """Python lets an argument's stray bytes through, and DuckDB does not."""
    for text in texts:
        try:
            (text or "").encode()
        except UnicodeEncodeError:
            raise UsageError(f"{text!a:.200} is not valid UTF-8. Spell it another way.") from None


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, with a leading space, or nothing."""
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""
