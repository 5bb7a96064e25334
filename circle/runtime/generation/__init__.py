"""Running a language model token by token."""

from circle.runtime.generation.loop import Generation, generate
from circle.runtime.generation.samples import text_samples

__all__ = ["Generation", "generate", "text_samples"]
