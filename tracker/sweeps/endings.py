"""From the hosts' reports to a run's status, times and the reason why it failed."""

from collections.abc import Mapping
from pathlib import Path

from tracker.records import NS_PER_S, Facts
from tracker.sweeps.sites import Report, Result, Site

_LAST_LINE_BYTES = 300


def ending_facts(sites: list[Site], reports: list[Report], files: Mapping[str, Path]) -> Facts:
    # Each host is timed by its own clock.
    lengths_ns = [r.ended_ns - r.began_ns for r in reports if r.began_ns and r.ended_ns]
    facts = Facts(
        status="finished",
        exit_status=0,
        started_at=min((r.began_ns for r in reports if r.began_ns), default=None),
        duration_s=max(lengths_ns) / NS_PER_S if lengths_ns else None,
    )
    by_host = {site.machine.name: report for site, report in zip(sites, reports, strict=True)}
    mishaps = [(host, report.mishap) for host, report in by_host.items() if report.mishap]
    # Hosts are cancelled because of what went wrong on another, which is the real cause.
    mishaps.sort(key=lambda mishap: mishap[1].kind == "cancelled")
    lost = [host for host, r in by_host.items() if r.state == "lost" and "command" not in r.results]
    if lost and (not mishaps or mishaps[0][1].kind == "cancelled"):
        facts.status, facts.exit_status = "incomplete", None
        facts.note = f"The run vanished from {lost[0]} without a result. Was the host restarted?"
    elif mishaps:
        host, result = mishaps[0]
        facts.status, facts.exit_status = "failed", result.exit_status
        facts.note = _describe(result, host) + _last_words(result, files)
    return facts


def hook_failures(step: str, sites: list[Site], reports: list[Report]) -> list[str]:
    return [
        f"{_describe(result, site.machine.name)} See {step}.log among the run's files."
        for site, report in zip(sites, reports, strict=True)
        if (result := report.results.get(step)) and result.kind != "ok"
    ]


def _describe(result: Result, host: str) -> str:
    rank = result.task.removeprefix("rank")
    subject = f"`{result.task}`" if rank == result.task else f"Rank {rank}"
    if result.kind == "cancelled":
        return "Interrupted."
    if result.kind == "timeout":
        return f"{subject} timed out on {host}."
    return f"{subject} exited with status {result.exit_status} on {host}."


def _last_words(result: Result, files: Mapping[str, Path]) -> str:
    names = [f"{result.task}.log", f"{result.task}.stderr.log", "stderr.log"]
    log = next((files[name] for name in names if name in files), None)
    if not log or result.kind != "failed":
        return ""
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - _LAST_LINE_BYTES, 0))
        lines = file.read().decode(errors="replace").strip().splitlines()
    return f" Its last message: {lines[-1]}" if lines else ""
