"""PyTorch's flight recorders, of which each backend has its own. All of it is private to PyTorch.

PyTorch reads the counters without the recorder's lock, as it does for its own dumps. Their table
changes only when a group is made or first used.
"""

from __future__ import annotations

import ctypes
import json
import pickle
import re
import sys
import time
from collections.abc import Callable

# The names of each backend's dump in torch._C._distributed_c10d, as a pickle. With "_json" after
# it, where there is one, it is JSON.
DUMPS = {"gloo": "_dump_fr_trace", "nccl": "_dump_nccl_trace", "xccl": "_dump_xccl_trace"}

# In PyTorch 2.16 the backend "nccl" is nccl2, which leaves NCCL's recorder empty. A hook records
# for it, and Gloo's dump takes the name to read. Each such name, and the backend that may mean it.
HOOKED = {"nccl2": "nccl", "nccl-lazy": "nccl-lazy"}

# ncclCommDump(), which newer RCCL and NCCLX have. PyTorch then calls it in every dump, for each
# communicator, under that one's lock and the GIL. It writes to the log, and may hang.
COMMUNICATOR_DUMP = (
    "_Z12ncclCommDumpP8ncclCommRSt13unordered_mapINSt7__cxx1112basic_stringIcSt11char_traitsIcESaIc"
    "EEES7_St4hashIS7_ESt8equal_toIS7_ESaISt4pairIKS7_S7_EEE"
)

GROUP_COUNTERS = re.compile(
    rb'"(\d+)":{"last_completed_collective":"?(-?\d+)"?,"last_enqueued_collective":"?(-?\d+)'
)
FIRST_KEY_OF_ENTRY = b'{"collective_seq_id"'
END_OF_ENTRIES = re.compile(rb'}\],"(nccl_comm_state|pg_config)"')

# The entries take some 50 ms to read, and for that time 12 MB. Asking for the active ones is no
# cheaper: to Gloo's recorder, all are. A rank that is moving gives that this share of its time.
MOST_TIME_FOR_ENTRIES = 0.01


def is_safe_to_read(backend: str) -> bool:
    torch = ctypes.CDLL(sys.modules["torch._C"].__file__)
    return backend != "nccl" or not hasattr(torch, COMMUNICATOR_DUMP)


def find_dump(backend: str) -> Callable[[bool], bytes] | None:
    """What gives a recorder as JSON, with its entries or without; if this PyTorch can."""
    bindings = sys.modules["torch._C._distributed_c10d"]
    name, choice = (DUMPS["gloo"], [backend]) if backend in HOOKED else (DUMPS[backend], [])

    def dump(with_entries: bool) -> bytes:
        if as_json := getattr(bindings, name + "_json", None):
            return bytes(as_json(with_entries, False, *choice))
        whole = pickle.loads(getattr(bindings, name)(with_entries, False, False, *choice))
        return json.dumps(whole, sort_keys=True, separators=(",", ":")).encode()

    try:
        dump(False)
    except (AttributeError, TypeError):  # NCCL's in PyTorch 2.3 takes no arguments.
        return None
    return dump


def recorders_for(backends: str) -> list[str]:
    """`backends` has those of every group, as in "cpu:gloo,cuda:nccl"."""
    hooked = [name for name, backend in HOOKED.items() if backend in backends and find_dump(name)]
    return [backend for backend in DUMPS if backend in backends] + hooked


class Recorder:
    """One that is not safe to read, or cannot be, looks as if it were off."""

    def __init__(self, backend: str) -> None:
        self.backend, self.is_safe = backend, is_safe_to_read(backend)
        self._dump = (self.is_safe and find_dump(backend)) or (lambda _: b"{}")
        # Where there is that hook it records for Gloo too, and it counts from 0.
        self._uncounted = int(backend in ("gloo", *HOOKED) and find_dump("nccl2") is not None)
        self._counters = self._settled = b""
        # NCCL counts a group's sends apart from its collectives, and shows whichever came last.
        self._highest: dict[bytes, int] = {}
        self._latest, self._latest_until = b"{}", 0.0
        self.is_pending = False

    @property
    def is_on(self) -> bool:
        return bool(self._highest)

    @property
    def collectives(self) -> int:
        return sum(self._highest.values())

    def has_moved(self) -> bool:
        """Reads the counters anew."""
        counters = self._dump(False).rpartition(b'"pg_status"')[2]
        if counters == self._counters:
            return False
        self._counters, self._settled, self.is_pending = counters, b"", False
        for group, completed, enqueued in GROUP_COUNTERS.findall(counters):
            count = int(enqueued) + self._uncounted
            self._highest[group] = max(self._highest.get(group, 0), count)
            self.is_pending |= completed != enqueued
        return True

    def _read_entries(self) -> bytes:
        try:
            return self._dump(True)
        except RuntimeError:  # A thread's name is not UTF-8.
            return b"{}"

    def entries(self) -> bytes:
        """For a rank that is still. With nothing under way they stay the same, so one that works
        alone pays once, however often it is asked."""
        if self.is_pending:
            return self._read_entries()
        self._settled = self._settled or self._read_entries()
        return self._settled

    def latest_entry(self) -> bytes:
        """For a rank that is moving. A GPU's entries are left alone then: reading them queries
        events that may be about to go, and would spoil a CUDA graph that is being captured."""
        if self.backend == "gloo" and time.monotonic() >= self._latest_until:
            began = time.thread_time()
            entry = self._read_entries().rpartition(FIRST_KEY_OF_ENTRY)[2]
            end = END_OF_ENTRIES.search(entry)
            if end:
                self._latest = b'{"entries":[%b%b}]}' % (FIRST_KEY_OF_ENTRY, entry[: end.start()])
            cost = time.thread_time() - began
            self._latest_until = time.monotonic() + cost / MOST_TIME_FOR_ENTRIES
        return self._latest
