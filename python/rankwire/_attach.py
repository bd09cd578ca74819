"""Has a rank that called init() watched: by `rankwire run`, or else by a watcher on its host.

The other end is cli/attach/. A failure here ends the watching, and costs the rank nothing.
"""

import array
import contextlib
import ctypes
import errno
import hashlib
import json
import os
import re
import resource
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from . import _watch
from ._native import Error, say
from ._placement import Rank

_COMMAND = Path(__file__).with_name("rankwire-watcher")
_C10D = "torch.distributed.distributed_c10d"
_START_TIMEOUT = 10.0
_MOST_LOCAL_RANKS = 4096
_PR_GET_CHILD_SUBREAPER = 37

# Each host's watcher takes two descriptors of the process that serves the store. Together they may
# have a sixteenth of its limit.
_OPEN_FILES_PER_HOST = 2 * 16

# For a rank that finds the watcher's socket bound, and not yet listening.
_REDIAL_PAUSES = 0.001, 0.004, 0.015, 0.08, 0.4


def attach(me: Rank) -> None:
    """Call it once, when the process has joined its job and has its variables."""
    env = os.environ
    if _is_on(env.get("RANKWIRE_NO_WATCH", "")) or "RANKWIRE_UNTUNED" in env:
        return
    try:
        if "RANKWIRE_JOIN_ID" not in env and "RANKWIRE_MONITOR" in env:
            _watch_from_first_group(me, env["RANKWIRE_MONITOR"])
        elif "RANKWIRE_JOIN_ID" in env and (me.world_size or 1) > 1:
            _Watcher(me, env["RANKWIRE_JOIN_ID"]).attach()
    except Exception as error:
        if not me.node:  # Most causes hold on every host.
            say(f"warning: the job is not watched for hangs: {error}")


def _is_on(switch: str) -> bool:
    return not re.fullmatch(r"\s*([+-]?0*|false)\s*", switch, re.IGNORECASE)


# PyTorch


class _TorchSpotter:
    """A finder that finds nothing. Importing PyTorch takes it through here many times after the
    module that it waits for has been loaded."""

    def __init__(self, action: Callable[[ModuleType], None]) -> None:
        self.action: Callable[[ModuleType], None] | None = action

    def find_spec(self, *_: object, **__: object) -> None:
        if self.action and hasattr(sys.modules.get(_C10D), "_process_group_name"):
            action, self.action = self.action, None
            action(sys.modules[_C10D])


def _call_after(function: str, action: Callable[[ModuleType], None]) -> None:
    """After each call of that function of torch.distributed, whenever the program imports it."""

    def wrap(c10d: ModuleType) -> None:
        def wrapper(*args: object, **kwargs: object) -> object:
            result = own(*args, **kwargs)
            with contextlib.suppress(Exception):
                action(c10d)
            return result

        if own := vars(c10d).get(function, False):
            setattr(c10d, function, wrapper)

    spotter = _TorchSpotter(wrap)
    spotter.find_spec()
    if spotter.action:
        sys.meta_path.insert(0, spotter)


def _watch_from_first_group(me: Rank, monitor: str) -> None:
    """PyTorch names each group just before it makes it."""
    pid = os.getpid()

    def start(c10d: ModuleType) -> None:
        if os.getpid() == pid:
            _watch.start(c10d, me.rank, me.world_size or 1, monitor)

    _call_after("_process_group_name", start)


# The watcher


def _adopts_orphans() -> bool:
    is_subreaper = ctypes.c_int()
    ctypes.CDLL(None).prctl(_PR_GET_CHILD_SUBREAPER, ctypes.byref(is_subreaper), 0, 0, 0)
    return os.getpid() == 1 or bool(is_subreaper.value)


def _speaks_tls() -> bool:
    return any(name.startswith("TORCH_TCPSTORE_TLS_") for name in os.environ)


def _may_use_store(me: Rank) -> bool:
    """The store's limit is taken to be the same as this process's."""
    if _speaks_tls():
        return False
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    hosts = int(os.environ["GROUP_WORLD_SIZE"])
    needed = hosts * _OPEN_FILES_PER_HOST
    if limit < needed and me.rank == 0:
        say(
            f"warning: only this host is watched for hangs: with {limit} open files, the store has"
            f" none to spare for {hosts} hosts.\nRaise 'ulimit -n' to {needed} on every host."
        )
    return limit >= needed


def _open_socket() -> socket.socket:
    opened = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    opened.setblocking(False)
    return opened


class _Watcher:
    """The first rank of a host to bind its socket starts it. Calls wait in that socket's queue, so
    no rank waits for another."""

    def __init__(self, me: Rank, join_id: str) -> None:
        # Every user can list the names of sockets, and the id is a secret.
        name = hashlib.sha256(os.fsencode(join_id)).hexdigest()[:16]
        self._me, self._pid = me, os.getpid()
        self._monitor = f"rankwire-ranks/{name}-{me.node}"
        self._address = f"\0{self._monitor}/attach"

    def attach(self) -> None:
        me = self._me
        with _open_socket() as listener:
            is_first = self._listen(listener)
            place = {
                name: getattr(me, name) for name in ("rank", "device", "cpus", "bound", "nics")
            }
            self._call({**place, "pid": self._pid}, [2] if _is_open(2) else [], _REDIAL_PAUSES)
            if is_first:
                self._start(listener)
        _watch_from_first_group(me, self._monitor)
        if not _may_use_store(me):
            return
        if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
            self._name_store(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
        _call_after("_update_default_pg", self._find_store)

    def _listen(self, listener: socket.socket) -> bool:
        try:
            listener.bind(self._address)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            return False
        listener.listen(2 * _MOST_LOCAL_RANKS)
        return True

    def _start(self, listener: socket.socket) -> None:
        """The command forks and ends, so that the script's os.wait() never meets the watcher."""
        if _adopts_orphans():
            raise Error(
                "this process adopts orphans, as a container's first does, so the watcher would be"
                " its child.\nStart it under an init such as tini, or set RANKWIRE_NO_WATCH=1."
            )
        me = self._me
        job = {name: getattr(me, name) for name in ("node", "local_size", "world_size", "backend")}
        script = getattr(sys, "argv", [])[:1] or [""]
        job.update(monitor=self._monitor, python=_as_utf8(sys.executable), script=_as_utf8(*script))
        started = subprocess.run(
            [_COMMAND, "--attach", json.dumps(job)],
            stdin=listener.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            start_new_session=True,
            timeout=_START_TIMEOUT,
        )
        if started.returncode != 0:
            words = started.stderr.decode(errors="replace").strip().removeprefix("rankwire: ")
            raise Error(words or f"{_COMMAND} ended with status {started.returncode}")

    def _call(
        self, message: dict[str, Any], descriptors: Sequence[int] = (), pauses: Sequence[float] = ()
    ) -> None:
        with _open_socket() as caller:
            for pause in pauses:
                if caller.connect_ex(self._address) == 0:
                    break
                time.sleep(pause)
            else:
                caller.connect(self._address)
            if not _watch.is_own_user(caller):
                raise Error("another user has the watcher's socket")
            rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors)
            caller.sendmsg([json.dumps(message).encode()], [rights], socket.MSG_NOSIGNAL)

    def _name_store(self, host: str, port: int) -> None:
        self._call({"store": [host, port]})

    def _find_store(self, c10d: ModuleType) -> None:
        """The watcher dials no port but one at which this job's default group has its store."""
        if os.getpid() != self._pid or c10d.get_world_size() != self._me.world_size:
            return
        store = c10d._get_default_store()
        while hasattr(store, "underlying_store"):
            store = store.underlying_store
        self._name_store(store.host, store.port)


def _is_open(descriptor: int) -> bool:
    """If it was closed, the number may be one of our own sockets' by now."""
    with contextlib.suppress(OSError):
        return os.get_inheritable(descriptor)
    return False


def _as_utf8(text: str | None) -> str:
    return os.fsencode(text or "").decode(errors="replace")
