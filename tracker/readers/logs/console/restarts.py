"""Where a new launch begins among step lines, though no start line said so."""

import math

from tracker.readers.logs.columns import US_PER_S, Column
from tracker.readers.logs.console.launch import Launch

# The step lines that are looked back on, to tell a rank that lags from a restart.
RECENT_LINES = 1024
# No job is back in the queue and training again sooner.
RESTART_US = 60 * US_PER_S


def first_restart(launch: Launch, steps: Column, ranks: Column, at: Column) -> int | None:
    """Which of some step lines, that follow the launch's own, is the first of another launch."""
    killed = _first_after_kill(launch, at)
    back = _first_step_back(launch, steps[:killed], ranks[:killed])
    return killed if back is None else back


def _first_after_kill(launch: Launch, at: Column) -> int | None:
    import numpy as np

    if launch.killed_at is None or launch.starts or not launch.reports:
        return None
    if not launch.killed_at or math.isnan(at[0]):
        return 0
    # It may finish a step after the signal, and Slurm may have killed something else.
    waited = np.diff(at, prepend=launch.latest.get("at", np.nan))
    (late,) = (at - launch.killed_at > RESTART_US).nonzero()
    if len(late) and waited[late[0]] > RESTART_US:
        return int(late[0])
    launch.killed_at = None if len(late) else launch.killed_at
    return None


def _first_step_back(launch: Launch, steps: Column, ranks: Column) -> int | None:
    import numpy as np

    known = len(launch.recent_steps)
    steps = np.append(launch.recent_steps, steps)
    (behind,) = (steps < np.maximum.accumulate(steps))[known:].nonzero()
    if not len(behind):
        return None
    ranks = np.append(launch.recent_ranks, ranks)
    for index in (behind + known).tolist():
        recent = slice(max(index - RECENT_LINES, 0), index)
        own = steps[recent][ranks[recent] == ranks[index]]
        if len(own) and steps[index] < own.max() and not _lags(launch, own, steps[index]):
            return int(index - known)
    return None


def _lags(launch: Launch, recent: Column, step: float) -> bool:
    """Whether a line that counts back is from a rank that had yet to print this step."""
    import numpy as np

    printed = int((recent == step).sum())
    voices = np.unique(recent, return_counts=True)[1].max()
    if launch.starts and voices > 1:
        # It would have printed its start lines again.
        return printed > 0
    return bool(0 < printed < voices)
