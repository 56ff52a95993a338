"""How a server's process keeps its memory."""

import ctypes
import gc
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
REUSED_BYTES = 32 * 2**20


def settle_memory() -> None:
    """Call it once all is imported."""
    gc.freeze()  # or every full collection would walk all that was imported
    gc.enable()
    if platform.libc_ver()[0] == "glibc":
        # glibc reaches these by itself only after freeing so large a block. Until then it hands
        # an upload's buffers back each time, and faulting them in takes a fifth of the next.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, REUSED_BYTES)
        mallopt(M_TRIM_THRESHOLD, 2 * REUSED_BYTES)
