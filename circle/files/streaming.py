"""Writing a file's pieces at the speed of the disk, without making the weights resident."""

from __future__ import annotations

import os
import stat
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import BinaryIO

from circle.ir.buffer import CHUNK_BYTES, Buffer, PromisedBuffer

Progress = Callable[[int, int], None]
Pieces = Sequence[bytes | Buffer]

# Below this, a second thread costs more than it saves.
_LARGE_FILE_BYTES = 16 * CHUNK_BYTES
_LARGE_PIECE_BYTES = CHUNK_BYTES // 8


def write_pieces(pieces: Pieces, output: BinaryIO, progress: Progress | None = None) -> None:
    """Write the pieces, in order, to a new file or a stream."""
    total, descriptor = sum(map(len, pieces)), output.fileno()
    in_place = (
        total > _LARGE_FILE_BYTES and hasattr(os, "posix_fallocate") and stat.S_ISREG(os.fstat(descriptor).st_mode)
    )
    if in_place:
        # Asking for all blocks at once is faster. If the disk is full, writing will say so too.
        with suppress(OSError):
            os.posix_fallocate(descriptor, 0, total)
    chunks: deque[tuple[Buffer, int, int]] = deque()
    position = promised = 0
    for piece in pieces:
        if isinstance(piece, PromisedBuffer):
            # Its bytes come only in order, and making them is the slow part.
            output.writelines(piece.chunks())
            promised += len(piece)
            if progress:
                progress(promised, total)
        elif in_place and isinstance(piece, Buffer) and len(piece) > _LARGE_PIECE_BYTES:
            chunks.extend((piece, start, position + start) for start in range(0, len(piece), CHUNK_BYTES))
            output.seek(position + len(piece))
        else:
            output.writelines(piece.chunks() if isinstance(piece, Buffer) else [piece])
        position += len(piece)
    output.flush()
    if chunks:
        _copy_in_two_threads(
            chunks, descriptor, lambda: progress and progress(max(total - len(chunks) * CHUNK_BYTES, 0), total)
        )
    if progress:
        progress(total, total)


def _copy_in_two_threads(chunks: deque[tuple[Buffer, int, int]], descriptor: int, report: Callable[[], object]) -> None:
    """One thread reads while the other writes. A chunk is a buffer, a start in it, and a place in the file."""
    failures: list[BaseException] = []

    def copy(after_each: Callable[[], object]) -> None:
        scratch = memoryview(bytearray(CHUNK_BYTES))  # Reused, so that it stays in the cache.
        try:
            while chunk := _next(chunks):
                buffer, start, position = chunk
                data = buffer.read(start, CHUNK_BYTES, scratch)
                while data:
                    written = os.pwrite(descriptor, data, position)
                    data, position = data[written:], position + written
                after_each()
        except BaseException as failure:
            failures.append(failure)
            chunks.clear()

    helper = threading.Thread(target=copy, args=[lambda: None])
    helper.start()
    try:
        copy(report)
    finally:
        chunks.clear()
        helper.join()
    if failures:
        raise failures[0]


def _next(chunks: deque[tuple[Buffer, int, int]]) -> tuple[Buffer, int, int] | None:
    try:
        return chunks.popleft()
    except IndexError:
        return None
