"""Saving a model in the format that a file's name asks for."""

from circle.files.exporter import save

__all__ = ["save"]
