"""Tunes glibc's malloc, which by default retains the peak usage of each thread's arena."""

import ctypes
import gc

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8
MMAP_THRESHOLD_BYTES = 256 << 10  # a larger block is resident only where written, and is unmapped when freed

_libc = ctypes.CDLL(None)


def configure_malloc() -> None:
    """Call before any thread starts."""
    _libc.mallopt(_M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES)
    _libc.mallopt(_M_ARENA_MAX, 1)


def trim_heap() -> None:
    gc.collect()
    _libc.malloc_trim(0)
