"""Who is running this, and from what state of their code."""

import getpass
import subprocess
from pathlib import Path

from tracker.records import Facts

DIFF_CHARACTERS = 2**20


def provenance(folder: Path | None = None) -> Facts:
    commit = _git(folder, "rev-parse", "HEAD").strip()
    diff = _git(folder, "diff", "--no-ext-diff", "--no-color", "HEAD") if commit else ""
    return Facts(
        author=author(), git_commit=commit or None, git_diff=diff[:DIFF_CHARACTERS] or None
    )


def author() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return None


def _git(folder: Path | None, *arguments: str) -> str:
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", *arguments], cwd=folder, capture_output=True, timeout=10
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace") if done.returncode == 0 else ""
