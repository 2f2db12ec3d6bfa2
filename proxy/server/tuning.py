"""Settings of the process itself, for when it does nothing but serve."""

import contextlib
import ctypes
import gc
import sys

_MIB = 1024 * 1024
_M_TOP_PAD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -2, -3, -8


def tune_process() -> None:
    gc.freeze()  # collections then skip the libraries' objects
    gc.set_threshold(20_000)  # a history is thousands of containers, freed without the collector
    sys.setswitchinterval(0.001)  # Beside a thread that repairs, the event loop waits so long after each system call.
    _allow_many_sockets()
    _reuse_freed_memory()


def _allow_many_sockets() -> None:
    """Each request needs two, and the usual soft limit is 1024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(65536, hard)), hard))


def _reuse_freed_memory() -> None:
    """glibc hands each large body's pages back to the kernel, and the next request pays to fault them in."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 8 * _MIB)
        mallopt(_M_TOP_PAD, 80 * _MIB)  # address space: orjson reserves 12 times a body, and touches little of it
        mallopt(_M_ARENA_MAX, 1)
