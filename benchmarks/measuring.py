"""Timing rivals in turns, so that a slow spell of the machine falls on all of them."""

from __future__ import annotations

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from circle.ir.arrays import Array

ROUNDS = 11

# A child's peak memory counts its parent's, so a small process starts each command and reports.
_LAUNCHER = """
import os, sys, time
quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
print(time.perf_counter() - start, usage.ru_maxrss / 1024, status)
"""


class Usage(NamedTuple):
    seconds: float
    mebibytes: float = 0

    def __str__(self) -> str:
        duration = f"{self.seconds:.2f} s" if self.seconds >= 1 else f"{self.seconds * 1e3:.3g} ms"
        return duration + (f", {self.mebibytes:,.0f} MiB" if self.mebibytes else "")


Job = Callable[[], Usage]
Row = tuple[str, str, str, str]


def command(*words: object, fresh: Path | None = None) -> Job:
    """A whole process. `fresh` is an output to remove before each run."""
    beside_python = Path(sys.executable).with_name(str(words[0])) if "/" not in str(words[0]) else Path(str(words[0]))
    line = [str(beside_python if beside_python.exists() else words[0]), *map(str, words[1:])]

    def run() -> Usage:
        if fresh:
            remove(fresh)
        os.sync()
        report = subprocess.run([sys.executable, "-S", "-c", _LAUNCHER, *line], check=True, capture_output=True)
        seconds, mebibytes, status = map(float, report.stdout.split())
        if status:
            raise RuntimeError(f"this failed: {' '.join(line)}")
        return Usage(seconds, mebibytes)

    return run


def call(function: Callable[[], object], repeats: int = 1) -> Job:
    def run() -> Usage:
        time.sleep(0.2)  # Let the last rival's worker threads stop spinning.
        function()
        start = time.perf_counter()
        for _ in range(repeats):
            function()
        return Usage((time.perf_counter() - start) / repeats)

    return run


def side_by_side(*jobs: Job, rounds: int = ROUNDS) -> list[Usage]:
    """The median time and the peak memory of each job, after one round to warm up."""
    runs = [[job() for job in jobs] for _ in range(rounds + 1)][1:]
    return [
        Usage(statistics.median(usage.seconds for usage in column), max(usage.mebibytes for usage in column))
        for column in zip(*runs, strict=True)
    ]


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def largest_error(actual: Sequence[Array], expected: Sequence[Array], bound: float = 1e-3) -> float:
    error = max(float(np.abs(a - e).max()) for a, e in zip(actual, expected, strict=True))
    if not error <= bound:
        raise RuntimeError(f"the values differ by {error}")
    return error


def row(job: str, ours: Usage, peer: str, theirs: Usage) -> Row:
    return job, str(ours), f"{peer}: {theirs}", f"{ours.seconds / theirs.seconds:.2f}"


def copy_job(source: Path, work: Path) -> Job:
    return command("cp", source, work / "copy.circle", fresh=work / "copy.circle")
