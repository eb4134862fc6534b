"""Keeping glibc from giving a batch's memory back to the system just before the next needs it."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -2, -3, -8
# Where glibc's own adjustment ends once large arrays have been freed.
_LARGEST_ON_HEAP, _USUAL_TRIM = 32 * 2**20, 64 * 2**20
_NO_TRIM = 2**31 - 1
# Threads have heaps of their own, and an empty one is given back unless the pad is as large.
_THREAD_HEAP, _USUAL_PAD = 64 * 2**20, 128 * 2**10
# An item for each call that is under way, in any thread.
_users: list[None] = []


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def share_one_heap() -> None:
    """What one thread has freed then serves the others.

    It cannot be undone, and must come before any thread starts, so only a command line may call it.
    """
    if library := _glibc():
        library.mallopt(_ARENA_MAX, 1)


@contextmanager
def reusing_freed_memory() -> Iterator[None]:
    """Without it, every batch pays for a page fault on each 4 kB of its activations."""
    if (library := _glibc()) is None:
        yield
        return
    library.mallopt(_MMAP_THRESHOLD, _LARGEST_ON_HEAP)
    library.mallopt(_TRIM_THRESHOLD, _NO_TRIM)
    library.mallopt(_TOP_PAD, _THREAD_HEAP)
    _users.append(None)
    try:
        yield
    finally:
        _users.pop()
        if not _users:
            library.mallopt(_TRIM_THRESHOLD, _USUAL_TRIM)
            library.mallopt(_TOP_PAD, _USUAL_PAD)
