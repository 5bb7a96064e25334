"""Running two models side by side: the first on the reference, and the second on any runtime."""

from __future__ import annotations

from collections.abc import Sequence

from circle.ir import EntryPoint, Model
from circle.ir.arrays import Array
from circle.runtime.pairing import Pair
from circle.runtime.runners import REFERENCE, ModelSource, Runner, open_runner, require_runtime
from circle.support.errors import about


class _Side:
    """One of the two. It is loaded when it is first run."""

    def __init__(self, source: ModelSource, runtime: str, threads: int | None) -> None:
        self.source = source
        self.runtime = runtime
        self.threads = threads
        self._runner: Runner | None = None

    def run(self, entry: EntryPoint, inputs: Sequence[Array]) -> list[Array]:
        if self._runner is None:
            self._runner = open_runner(self.source, self.runtime, signature=entry.key, threads=self.threads)
        else:
            self._runner = self._runner.for_signature(entry.key)
            self._runner.reset()
        return self._runner.run(inputs)

    def close(self) -> None:
        if self._runner is not None:
            self._runner.close()


class ModelPair:
    """Every run starts from the model's first state, so no result depends on what ran before it."""

    def __init__(self, first: Model, second: ModelSource, runtime: str = REFERENCE, threads: int | None = None) -> None:
        require_runtime(runtime)
        self.first = first
        self.second = second.model
        self._first = _Side(ModelSource(first), REFERENCE, None)
        self._second = _Side(second, runtime, threads)

    def run_first(self, pair: Pair, inputs: Sequence[Array]) -> list[Array]:
        with about("the first model"):
            return self._first.run(pair.first, inputs)

    def run_second(self, pair: Pair, inputs: Sequence[Array]) -> list[Array]:
        with about("the second model"):
            return self._second.run(pair.second, inputs)

    def replaced(self, first: Model, second: Model) -> ModelPair:
        """Other models with the same signatures, on the same runtimes."""
        return ModelPair(first, ModelSource(second), self._second.runtime, self._second.threads)

    def __enter__(self) -> ModelPair:
        return self

    def __exit__(self, *_exception: object) -> None:
        self._first.close()
        self._second.close()
