"""Judging many seeds in a child process, since LiteRT crashes on some models."""

import multiprocessing
import os
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from random_graphs import judging
from random_graphs.cases import generate
from random_graphs.judging import Verdict
from random_graphs.treatments import judged_passes

# Saving waits for the disk, unless the folder is in memory.
_IN_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
_PATIENCE_SECONDS = 120


def _serve(connection, judge, folder):
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # LiteRT logs what it also raises.
    while True:
        seed, left_out = connection.recv()
        try:
            connection.send(judge(generate(seed, left_out), seed, Path(folder), connection.send))
        except Exception as error:
            connection.send(Verdict(judging.FAULT, f"the generator: {error!r}"))


class Court:
    """A child process that judges seeds, and is replaced when it dies. `judge` is like `judging.judge`."""

    def __init__(self, judge=judging.judge):
        self._judge = judge
        self._folder = tempfile.TemporaryDirectory(dir=_IN_MEMORY)
        self._start()

    def _start(self):
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._child = context.Process(target=_serve, args=(theirs, self._judge, self._folder.name))
        self._child.start()
        theirs.close()

    def _stop(self):
        self._child.kill()
        self._child.join()
        self._connection.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop()
        self._folder.cleanup()

    def verdict(self, seed, left_out=()):
        self._connection.send((seed, left_out))
        stage = "the generator"
        while self._connection.poll(_PATIENCE_SECONDS):
            try:
                message = self._connection.recv()
            except (EOFError, ConnectionError):
                break
            if isinstance(message, Verdict):
                return message
            stage = message
        self._stop()
        self._start()
        if stage == judging.ASKING_LITERT:
            return Verdict(judging.CRASHED)
        return Verdict(judging.FAULT, f"{stage}: it crashed or hung")

    def shrink(self, seed):
        """The steps that can be left out while the outcome stays the same."""
        outcome = self.verdict(seed).outcome
        left_out = []
        for number in reversed(range(len(generate(seed).steps))):
            if self.verdict(seed, [*left_out, number]).outcome == outcome:
                left_out.append(number)
        return left_out


@dataclass
class Tally:
    outcomes: Counter = field(default_factory=Counter)
    # In how many judged models each pass made a change.
    fired: Counter = field(default_factory=Counter)
    # The verdict on each seed that did not simply pass.
    others: dict[int, Verdict] = field(default_factory=dict)

    def faults(self):
        return [f"seed {seed}: {each.detail}" for seed, each in self.others.items() if each.outcome == judging.FAULT]

    def idle_passes(self):
        return [flag for flag in judged_passes() if not self.fired[flag]]


def judge_all(seeds, judge=judging.judge, is_enough=lambda tally: False):
    tally = Tally()
    with Court(judge) as court:
        for seed in seeds:
            verdict = court.verdict(seed)
            tally.outcomes[verdict.outcome] += 1
            tally.fired.update(verdict.changes.keys())
            if verdict.outcome != judging.JUDGED:
                tally.others[seed] = verdict
            if is_enough(tally):
                break
    return tally
