"""Collection against scp, from a real sshd on loopback: python -m benchmarks.transfer [--small]

Both connect afresh and copy into an empty folder. Tracker runs in this process, as it does under
`tracker serve`, so Python's start-up is not counted.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.measure import print_table, seconds
from tests.sshd import Sshd, serving
from tracker.remote.mirror import mirror

MIB = 2**20
# The number of files and the size of each.
FULL = [(1, 1024 * MIB), (8, 40 * MIB), (2000, 16 * 1024)]
SMALL = [(1, 128 * MIB), (8, 8 * MIB), (300, 16 * 1024)]


def with_scp(server: Sshd, into: Path) -> None:
    source = f"node1:{server.home}/files"
    subprocess.run(["scp", "-q", "-r", "-p", "-F", server.config, source, into], check=True)


def with_tracker(server: Sshd, into: Path) -> None:
    result = mirror(["node1"], f"{server.home}/files", into, server.config)
    if result.errors or not result.files:
        raise SystemExit(f"The transfer failed: {result.errors}")


def from_nothing(copy: Callable[[Path], None], into: Path) -> float:
    durations = []
    for _ in range(3):
        shutil.rmtree(into, ignore_errors=True)
        durations.append(seconds(partial(copy, into), times=1))
    return statistics.median(durations)


def compare(server: Sshd, into: Path, count: int, size: int) -> list[object]:
    folder = server.home / "files"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for number in range(count):
        (folder / str(number)).write_bytes(os.urandom(size))
        os.utime(folder / str(number), (10**9, 10**9))
    scp_s = from_nothing(partial(with_scp, server), into)
    tracker_s = from_nothing(partial(with_tracker, server), into)
    again_s = seconds(partial(with_tracker, server, into))
    return [f"{count} × {size / MIB:.4g} MiB", scp_s, tracker_s, tracker_s / scp_s, again_s / scp_s]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true")
    cases = SMALL if parser.parse_args().small else FULL
    with tempfile.TemporaryDirectory() as scratch, serving(Path(scratch, "sshd")) as server:
        rows = [compare(server, Path(scratch, "copies"), *case) for case in cases]
    print_table(["Files", "scp, s", "Tracker, s", "Tracker ÷ scp", "Unchanged ÷ scp"], rows)


if __name__ == "__main__":
    main()
