"""Where each command's process starts: `launch.dump` runs the module `dump`. It imports nothing slow."""

from __future__ import annotations

import functools
import gc
import importlib
import sys
from collections.abc import Callable

_INTERRUPTED = 130


def _run(module: str) -> None:
    # Modules and graphs are many small objects that all stay alive, so frequent collections
    # would only walk them again and again.
    gc.set_threshold(1_000_000)
    try:
        importlib.import_module(f"circle.tools.{module}").main()
    except KeyboardInterrupt:
        print("error: interrupted", file=sys.stderr)
        sys.exit(_INTERRUPTED)
    finally:
        gc.freeze()  # Or Python would walk everything once more at exit.


def __getattr__(module: str) -> Callable[[], None]:
    if module.startswith("_"):
        raise AttributeError(module)
    return functools.partial(_run, module)
