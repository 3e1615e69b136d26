"""Process-wide settings. Commands apply them; importing the library never does."""

import ctypes
import mmap
import platform
import time

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
# XLA takes a step's temporaries as one aligned block. glibc asks for a little more than that and
# caches the offcuts, so the freed block is often too small for the next step's, and about three
# end up resident.
_LARGEST_KEPT_BYTES = 2_000_000_000
_ALIGNMENT_SLACK = 96

_libc: ctypes.CDLL | None = None


def tune_process() -> None:
    """Makes glibc keep large buffers between steps. Call it before JAX starts its threads.

    Otherwise each step's temporaries are mapped afresh, and paid for again in page faults.
    """
    global _libc
    if platform.libc_ver()[0] == "glibc":
        _libc = ctypes.CDLL(None)
        _libc.malloc.argtypes, _libc.malloc.restype = [ctypes.c_size_t], ctypes.c_void_p
        _libc.free.argtypes = [ctypes.c_void_p]
        _libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
        _libc.mallopt(_M_MMAP_MAX, 0)
        _libc.mallopt(_M_TRIM_THRESHOLD, -1)
        _libc.mallopt(_M_ARENA_MAX, 1)


def prepare_step(size_in_bytes: int) -> None:
    """In a tuned process, prepares the memory for a step's temporaries. Call it before each.

    The step gets huge pages, which are several times cheaper to fault in. Before a large step, the
    last one's pages go back to the system, so that only one block is resident.
    """
    if _libc is None:
        return
    if size_in_bytes > _LARGEST_KEPT_BYTES:
        time.sleep(0.02)  # XLA frees the block just after it reports the results ready.
        _libc.malloc_trim(ctypes.c_size_t(0))
    # The same request as XLA's finds the same place.
    if start := _libc.malloc(size_in_bytes + _ALIGNMENT_SLACK):
        _libc.madvise(start - start % mmap.PAGESIZE, size_in_bytes, mmap.MADV_HUGEPAGE)
        _libc.free(start)
