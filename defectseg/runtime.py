"""Process-wide settings. Commands apply them; importing the library never does."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_GAP_BYTES = 1 << 30


def tune_process() -> None:
    """Makes glibc keep large buffers between steps. Call it before JAX starts its threads.

    Otherwise each step's temporaries are mapped afresh, and paid for again in page faults.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
        libc.mallopt(_M_ARENA_MAX, 1)
        # A step's temporaries are one block. If a small allocation were cut from it between
        # steps, the next step would need a second block, and the peak would double. glibc takes
        # the smallest gap that fits, so leave it one. Untouched, the gap uses no memory.
        libc.malloc.restype = ctypes.c_void_p
        gap = libc.malloc(_GAP_BYTES)
        libc.malloc(_GAP_BYTES // 16)  # Never freed, so that the gap cannot merge with the rest.
        libc.free(ctypes.c_void_p(gap))
