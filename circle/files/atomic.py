"""Writing files so that a failure at any point leaves the old ones whole."""

from __future__ import annotations

import errno
import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from circle.support.errors import CircleError, StrPath, about
from circle.support.text import name_bytes


def _hidden_name(folder: str) -> str:
    return os.path.join(folder, f".circle-{os.urandom(6).hex()}.tmp")


def _open_nameless(folder: str) -> int | None:
    """A file that has no name yet, so that not even a kill leaves it behind."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None


def _give_name(descriptor: int, path: str) -> None:
    # Only with a folder descriptor does Python call linkat, which can follow the /proc link.
    descriptors = os.open("/proc/self/fd", os.O_RDONLY)
    try:
        os.link(str(descriptor), path, src_dir_fd=descriptors)
    finally:
        os.close(descriptors)


def _status(path: StrPath) -> os.stat_result | None:
    try:
        return os.stat(path)
    except FileNotFoundError:
        return None


@contextmanager
def atomic_write(path: StrPath) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` when the block ends without an error."""
    old = _status(path)
    if old and not stat.S_ISREG(old.st_mode):
        with io.BufferedWriter(io.FileIO(path, "w")) as stream:  # A pipe or a device must not be replaced.
            yield stream
        return
    if old and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, "the file is read-only")
    target = os.path.realpath(path)
    folder = os.path.dirname(target)
    if not os.path.isdir(folder) or os.fspath(path).endswith(os.sep):
        raise FileNotFoundError(errno.ENOENT, f"there is no folder '{os.path.dirname(path)}'")
    temporary, nameless = _hidden_name(folder), _open_nameless(folder)
    try:
        raw = io.FileIO(temporary, "x") if nameless is None else io.FileIO(nameless, "w")
        with io.BufferedWriter(raw, 1 << 18) as output:
            yield output
            output.flush()
            if old:
                # A power cut must not trade the old content for blocks that were never written.
                os.fsync(output.fileno())
            if nameless is not None:
                _give_name(nameless, temporary)
        if old:
            os.chmod(temporary, stat.S_IMODE(old.st_mode))
        os.replace(temporary, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)


def write_text(path: StrPath, text: str) -> None:
    with about(path), atomic_write(path) as output:
        output.write(name_bytes(text))


class FileSet:
    """Files in one folder that appear together, or not at all."""

    def __init__(self, folder: StrPath) -> None:
        self._folder = os.fspath(folder)
        self._staging = _hidden_name(self._folder)
        self._names: list[str] = []
        self._outdated: list[str] = []
        self._made_folder = not os.path.isdir(self._folder)

    def __enter__(self) -> FileSet:
        os.makedirs(self._staging)
        return self

    @contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        target = os.path.join(self._folder, name)
        if os.path.isdir(target):
            raise CircleError(f"'{name}' is a folder")
        with io.BufferedWriter(io.FileIO(self._staged("new", len(self._names)), "x"), 1 << 18) as output:
            yield output
            output.flush()
            if os.path.exists(target):
                os.fsync(output.fileno())
        self._names.append(name)

    def supersede(self, name: str) -> None:
        """Remove an old file when the new ones appear."""
        self._outdated.append(name)

    def _staged(self, age: str, number: int) -> str:
        return os.path.join(self._staging, f"{age}-{number}")

    def _commit(self) -> None:
        targets = [os.path.join(self._folder, name) for name in dict.fromkeys(self._names + self._outdated)]
        old = [path for path in targets if os.path.islink(path) or os.path.isfile(path)]
        planned = [(path, self._staged("old", number)) for number, path in enumerate(old)]
        planned += [(self._staged("new", number), targets[number]) for number in range(len(self._names))]
        moves = []
        try:
            for move in planned:
                moves.append(move)
                os.replace(*move)
        except BaseException:
            for source, destination in reversed(moves):
                if not os.path.lexists(source):
                    os.replace(destination, source)
            raise

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if failure is None:
                self._commit()
        finally:
            for name in os.listdir(self._staging):
                os.unlink(os.path.join(self._staging, name))
            os.rmdir(self._staging)
            if self._made_folder and not os.listdir(self._folder):
                os.rmdir(self._folder)
