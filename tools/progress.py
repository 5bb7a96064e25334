"""A status line for slow work. It appears after a second, and only on a terminal."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_PATIENCE_SECONDS = 1.0
_REFRESH_SECONDS = 0.2
_LONGEST_LABEL = 56


class Progress:
    def __init__(self) -> None:
        self._label = ""
        self._share = ""
        self._is_drawn = False
        self._lock = threading.RLock()

    def stage(self, label: str) -> Callable[[int, int], None]:
        """Name the current work, and return a function that takes how much of how much is done."""
        self._label = label[:_LONGEST_LABEL]
        self._share = ""

        def advance(done: int, total: int) -> None:
            self._share = f" {100 * done // max(total, 1)}%"

        return advance

    @contextmanager
    def running(self, label: str) -> Iterator[None]:
        self.stage(label)
        if not sys.stderr.isatty():
            yield
            return
        finished = threading.Event()
        thread = threading.Thread(target=self._draw_until, args=[finished], daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()
            self._erase()

    @contextmanager
    def out_of_the_way(self) -> Iterator[None]:
        with self._lock:
            self._erase()
            yield

    def _erase(self) -> None:
        if self._is_drawn:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
            self._is_drawn = False

    def _draw_until(self, finished: threading.Event) -> None:
        start = time.monotonic()
        pause = _PATIENCE_SECONDS
        while not finished.wait(pause):
            with self._lock:
                status = f"{self._label}{self._share} ({time.monotonic() - start:.0f} s)"
                print(f"\r\x1b[K{status}", end="", file=sys.stderr, flush=True)
                self._is_drawn = True
            pause = _REFRESH_SECONDS


progress = Progress()
