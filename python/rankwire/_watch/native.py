"""The thread of helper/no_gil.c, which answers in place of ours while the rank holds the GIL."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
import threading

from .progress import Progress
from .recorder import HOOKED

LIBRARY = os.path.join(os.path.dirname(os.path.dirname(__file__)), "rankwire-no-gil.so")

# Each is `std::string NAME(bool with_entries, bool only_active)`.
DUMPS = {
    "gloo": "_ZN4c10d18dump_fr_trace_jsonB5cxx11Ebb",
    "nccl": "_ZN4c10d20dump_nccl_trace_jsonB5cxx11Ebb",
}

# In PyTorch 2.16 the first of those has a third argument, `const std::string &backend`.
NAMED_DUMP = "_ZN4c10d18dump_fr_trace_jsonEbbRKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"


class NativeRecorder(ctypes.Structure):
    """struct recorder."""

    _fields_ = (
        ("dump", ctypes.c_void_p),
        ("dump_named", ctypes.c_void_p),
        ("name", ctypes.c_char * 16),
    )


def find_function(library: ctypes.CDLL, name: str) -> ctypes.c_void_p:
    return ctypes.cast(getattr(library, name, 0), ctypes.c_void_p)


def find_recorder(torch: ctypes.CDLL, backend: str) -> NativeRecorder:
    dump = find_function(torch, DUMPS[backend]) if backend in DUMPS else None
    named = find_function(torch, NAMED_DUMP) if backend == "gloo" or backend in HOOKED else None
    return NativeRecorder(dump, named, backend.encode())


def own_thread_state() -> ctypes.c_void_p:
    """Only the main thread's is sure to last."""
    is_main = threading.current_thread() is threading.main_thread()
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))
    return ctypes.c_void_p(get() if is_main else None)


class NativeThread:
    """Without the library there is none, and such a rank only fails to answer."""

    def __init__(self, listener: int) -> None:
        self._library: ctypes.PyDLL | None = None
        self._group_changes = -1
        with contextlib.suppress(OSError, AttributeError):
            library = ctypes.PyDLL(LIBRARY)  # whose calls keep the GIL, and so cost no switch
            dump_stack = find_function(ctypes.pythonapi, "_Py_DumpTraceback")
            if library.rw_no_gil_start(listener, dump_stack, own_thread_state()) == 0:
                self._torch = ctypes.CDLL(sys.modules["torch._C"].__file__)
                self._library = library

    def beat(self, progress: Progress) -> None:
        if not self._library:
            return
        if progress.group_changes != self._group_changes:
            self._group_changes = progress.group_changes
            safe = [name for name, recorder in progress.recorders.items() if recorder.is_safe]
            array = (NativeRecorder * len(safe))(*(find_recorder(self._torch, n) for n in safe))
            self._library.rw_no_gil_update(progress.notes(with_call=False), array, len(safe))
        self._library.rw_no_gil_beat()

    def stop(self) -> None:
        if self._library:
            self._library.rw_no_gil_stop()
