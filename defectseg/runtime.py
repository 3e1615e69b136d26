"""Process-wide settings. Commands apply them; importing the library never does."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_DEFAULT_MMAP_MAX = 65536
# glibc does not always reuse a kept block for an aligned request, and ends up with about three.
_LARGEST_KEPT_BYTES = 2_500_000_000

_libc: ctypes.CDLL | None = None


def tune_process() -> None:
    """Makes glibc keep large buffers between steps. Call it before JAX starts its threads.

    Otherwise each step's temporaries are mapped afresh, and paid for again in page faults.
    """
    global _libc
    if platform.libc_ver()[0] == "glibc":
        _libc = ctypes.CDLL(None)
        _libc.mallopt(_M_MMAP_MAX, 0)
        _libc.mallopt(_M_TRIM_THRESHOLD, -1)
        _libc.mallopt(_M_ARENA_MAX, 1)


def expect_temporaries(size_in_bytes: int) -> None:
    """In a tuned process, gives up keeping a step's buffers where that would cost too much."""
    if _libc is not None:
        _libc.mallopt(_M_MMAP_MAX, _DEFAULT_MMAP_MAX if size_in_bytes > _LARGEST_KEPT_BYTES else 0)
