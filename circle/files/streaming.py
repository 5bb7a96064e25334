"""Writing a file's pieces at the speed of the disk, without making the weights resident."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from circle.ir.buffer import CHUNK_BYTES, Buffer, PromisedBuffer

Progress = Callable[[int, int], None]
Pieces = Sequence[bytes | Buffer]

# Below this, a second thread costs more than it saves.
_LARGE_FILE_BYTES = 16 * CHUNK_BYTES
_LARGE_PIECE_BYTES = CHUNK_BYTES // 8


class _Chunk(NamedTuple):
    buffer: Buffer
    start: int
    position_in_file: int


def write_pieces(pieces: Pieces, output: BinaryIO, progress: Progress | None = None) -> None:
    """Write the pieces, in order, to a new file or a stream."""
    total = sum(map(len, pieces))

    def report(written: int) -> None:
        if progress:
            progress(written, total)

    in_any_order = total > _LARGE_FILE_BYTES and hasattr(os, "posix_fallocate") and output.seekable()
    if in_any_order:
        # Asking for all blocks at once is faster. If the disk is full, writing will say so too.
        with suppress(OSError):
            os.posix_fallocate(output.fileno(), 0, total)
    postponed = _write_in_order(pieces, output, report, postpone_large=in_any_order)
    output.flush()
    if postponed:
        _copy_in_two_threads(postponed, output.fileno(), lambda: report(max(total - len(postponed) * CHUNK_BYTES, 0)))
    report(total)


def _write_in_order(
    pieces: Pieces, output: BinaryIO, report: Callable[[int], None], *, postpone_large: bool
) -> deque[_Chunk]:
    """Write the pieces, and return the chunks for which only room was left."""
    postponed: deque[_Chunk] = deque()
    position = 0
    produced = 0
    for piece in pieces:
        if not isinstance(piece, Buffer):
            output.write(piece)
        elif isinstance(piece, PromisedBuffer):
            # Its bytes come only in order, and making them is the slow part.
            output.writelines(piece.chunks())
            produced += len(piece)
            report(produced)
        elif postpone_large and len(piece) > _LARGE_PIECE_BYTES:
            postponed.extend(_Chunk(piece, start, position + start) for start in range(0, len(piece), CHUNK_BYTES))
            output.seek(position + len(piece))
        else:
            output.writelines(piece.chunks())
        position += len(piece)
    return postponed


def _copy_in_two_threads(chunks: deque[_Chunk], descriptor: int, report: Callable[[], object]) -> None:
    """One thread reads while the other writes."""
    failures: list[BaseException] = []

    def copy(after_each: Callable[[], object]) -> None:
        scratch = memoryview(bytearray(CHUNK_BYTES))  # Reused, so that it stays in the cache.
        try:
            while chunk := _next(chunks):
                _write_at(descriptor, chunk.buffer.read(chunk.start, CHUNK_BYTES, scratch), chunk.position_in_file)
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


def _write_at(descriptor: int, data: bytes | memoryview, position: int) -> None:
    written = 0
    while written < len(data):
        written += os.pwrite(descriptor, data[written:], position + written)


def _next(chunks: deque[_Chunk]) -> _Chunk | None:
    try:
        return chunks.popleft()
    except IndexError:
        return None
