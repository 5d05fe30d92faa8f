"""A run's launches under Slurm, from what its jobs noted and what squeue said last of each.

They are handed to ingestion as sacct would print them, so no accounting database is needed.
"""

import re
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tracker.sweeps.host_run import HostReport, HostRun, task_result
from tracker.sweeps.slurm.controller import QueueRow

_SACCT_HEADER = "JobID|State|Submit|Start|End|ExitCode|Partition|NNodes|NodeList|AllocTRES"
# What slurmstepd writes into a job's output as it ends a launch.
_NOTICE = re.compile(r"slurm-(\d+)\.out:(\d+):.*\*\*\* JOB \1 ON \S+ (?:CANCELLED|FAILED)(.*)")
_REASONS = {
    "TIME LIMIT": "TIMEOUT",
    "PREEMPTION": "PREEMPTED",
    "REQUEUE": "REQUEUED",
    "NODE FAILURE": "NODE_FAIL",
    "non-zero exit code": "FAILED",
}
_READ_NOTES = """
grep -H '' attempt*/row attempt*/earlier_lines attempt*/alive attempt*/ended \
  attempt*/node*/host attempt*/node*/zone attempt*/node*/began attempt*/node*/remarks \
  attempt*/node*/gpus attempt*/node*/*.result 2>/dev/null
grep -Hna '[*][*][*] JOB' logs/slurm-*.out 2>/dev/null
:"""


@dataclass
class SlurmAttempt:
    row: QueueRow
    exit_status: int | None = None
    # Its folder among the run's logs. Empty if the job never got as far as making one.
    folder: str = ""
    # By node.
    reports: dict[str, HostReport] = field(default_factory=dict)
    # As its nodes counted them. Slurm lists GPUs only on clusters that account for them.
    gpus: int = 0


def read_attempts(
    login_run: HostRun, last_rows: Mapping[str, QueueRow | None]
) -> list[SlurmAttempt]:
    """`last_rows` has each of the run's jobs in order, with None if Slurm had forgotten it."""
    answer = login_run.machine.run(f"cd {shlex.quote(login_run.control)} || exit 0{_READ_NOTES}")
    return attempts_in(answer.splitlines(), last_rows)


def attempts_in(
    lines: Sequence[str], last_rows: Mapping[str, QueueRow | None]
) -> list[SlurmAttempt]:
    notes: dict[int, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for line in lines:
        if found := re.fullmatch(r"attempt(\d+)/([^:]+):(.*)", line):
            notes[int(found[1])][found[2]].append(found[3].strip())
    notices = [notice for line in lines if (notice := _NOTICE.search(line))]
    attempts = []
    for job_id, last_row in last_rows.items():
        own = {n: notes[n] for n in sorted(notes) if _one(notes[n], "row").startswith(f"{job_id}|")}
        starts = [int(_one(note, "earlier_lines") or 0) for note in own.values()]
        of_job = []
        for (number, note), start, end in zip(
            own.items(), starts, [*starts[1:], None], strict=False
        ):
            endings = [
                notice[3]
                for notice in notices
                if notice[1] == job_id
                and start < int(notice[2])
                and (end is None or int(notice[2]) <= end)
            ]
            of_job.append(_noted(number, note, endings, was_requeued=end is not None))
        attempts += _with_last_row(of_job, last_row)
    return attempts


def as_sacct(attempts: Sequence[SlurmAttempt]) -> str:
    lines = [_SACCT_HEADER]
    for attempt in attempts:
        row, code = attempt.row, "" if attempt.exit_status is None else f"{attempt.exit_status}:0"
        times = [row.submitted, row.started, row.ended]
        gpus = (
            f"gres/gpu={attempt.gpus}" if attempt.gpus and "gres/gpu" not in row.resources else ""
        )
        machines = [
            row.partition,
            row.nodes,
            row.hosts,
            ",".join(filter(None, [row.resources, gpus])),
        ]
        lines.append("|".join([row.job_id, row.state, *times, code, *machines]))
    return "\n".join(lines) + "\n"


def _one(note: Mapping[str, list[str]], name: str) -> str:
    return next(iter(note.get(name, [])), "")


def _noted(
    number: int, note: Mapping[str, list[str]], notices: list[str], was_requeued: bool
) -> SlurmAttempt:
    row = QueueRow.parse(_one(note, "row"))
    assert row is not None
    # A launch that was told to end notes only the time. One whose node died notes nothing.
    ended, _, status = _one(note, "ended").partition(" ")
    reasons = [state for text in notices for words, state in _REASONS.items() if words in text]
    if reasons:
        state = reasons[0]
    elif status and not notices:
        state = "COMPLETED" if status == "0" else "FAILED"
    elif ended or notices:
        state = "REQUEUED" if was_requeued else "CANCELLED"
    else:
        state = "NODE_FAIL"
    row = row._replace(state=state, ended=ended or _one(note, "alive") or row.started)
    counts = [_one(note, name) for name in note if name.endswith("/gpus")]
    gpus = sum(int(n) for n in counts if n.isdecimal()) if str(len(counts)) == row.nodes else 0
    exit_status = int(status) if status else None
    return SlurmAttempt(row, exit_status, f"attempt{number}/", _reports(note), gpus)


def _with_last_row(attempts: list[SlurmAttempt], row: QueueRow | None) -> list[SlurmAttempt]:
    """Slurm knows best how a job's last launch went. One without nodes ended in the queue."""
    if not row or not row.hosts:
        return attempts
    if attempts and attempts[-1].row.restarts == row.restarts:
        attempts[-1].row = row
        return attempts
    return [*attempts, SlurmAttempt(row)]


def _reports(note: Mapping[str, list[str]]) -> dict[str, HostReport]:
    reports = {}
    for folder in sorted(name.removesuffix("host") for name in note if name.endswith("/host")):
        host, began = _one(note, f"{folder}host"), _one(note, f"{folder}began")
        reports[host] = HostReport(
            "ended",
            results={
                step: task_result(*result.split())
                for step in ("before", "command", "stop")
                if (result := _one(note, f"{folder}{step}.result"))
            },
            began_ns=int(began) * 10**9 if began else None,
            timezone=_one(note, f"{folder}zone") or None,
            remarks=[f"{host}: {remark}" for remark in note.get(f"{folder}remarks", [])],
        )
    return reports
