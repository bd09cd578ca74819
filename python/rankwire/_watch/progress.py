"""How far a rank has come, and what it waits for."""

from __future__ import annotations

import enum
import json
import os
import time
from _thread import get_ident
from collections.abc import Iterable, Iterator
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, Any

from . import frames
from .p2p import Transfers
from .recorder import Recorder, recorders_for

if TYPE_CHECKING:
    from .p2p import Transfer

STILL_AFTER = 1.0
MOST_POSTED = 64
TICKS_PER_SURVEY = 50

# The counters come with a list of every group's ranks, so in a large job they are read less often.
MOST_SECONDS_PER_TICK = 0.0003
LONGEST_STRIDE = 16


class State(enum.IntEnum):
    """enum watch_state, in cli/progress/report.h."""

    WATCHED = 1
    NO_RECORDER = 2
    UNREADABLE = 3
    RENUMBERED = 4
    ENDED = 5


def ranges_of(ranks: Iterable[int]) -> list[list[int]]:
    """Each as the arguments of range()."""
    ranges: list[list[int]] = []
    for rank in ranks:
        start, stop, step = ranges[-1] if ranges else (rank, rank, 1)
        if stop == start + 1 and rank > start:
            ranges[-1] = [start, rank + 1, rank - start]
        elif ranges and rank == stop - 1 + step:
            ranges[-1][1] = rank + 1
        else:
            ranges.append([rank, rank + 1, 1])
    return ranges


def describe_other_end(function: str, rank: int | None) -> dict[str, Any]:
    if function in ("isend", "irecv"):
        return {"function": function[1:], "peer": rank}
    return {"root": rank} if function in ("broadcast", "reduce", "gather", "scatter") else {}


def is_attended() -> bool:
    """Whether someone can see a prompt and answer it. One that nobody can is a hang."""
    return os.isatty(0) and not os.path.isfile("/proc/self/fd/1")


class Group:
    """It holds no reference to PyTorch's, whose end would otherwise wait for us."""

    def __init__(self, name: str, members: list[int]) -> None:
        self.name, self.sequence = name, 0
        self.ranges = ranges_of(members)
        self.lowest, self.highest = min(members), max(members)

    def global_rank(self, group_rank: int) -> int | None:
        for members in (range(*arguments) for arguments in self.ranges):
            if group_rank < len(members):
                return members[group_rank]
            group_rank -= len(members)
        return None


class Progress:
    def __init__(self, c10d: ModuleType, rank: int, world_size: int) -> None:
        self.rank, self._world_size = rank, world_size
        self._world = c10d._world
        self._followed = self._thread = get_ident()  # The second stands in for the first.
        self._transfers = Transfers(c10d)
        self._groups: dict[int, Group] = {}  # by the id() of PyTorch's
        self._groups_seen: object = None
        self.recorders: dict[str, Recorder] = {}
        self.state = State.WATCHED
        self.group_changes = 0
        self._transfers_seen, self._stride, self._cost = 0, 1, 0.0
        self._moved_at = time.monotonic()
        self._moves = self._samples = self._waiting_samples = 0
        self._peers = rank, rank  # the lowest and highest that it has lately had to do with
        self._is_in_call = self._is_debugged = False

    def follow_this_thread(self) -> None:
        self._followed = self._thread = get_ident()

    # Groups

    def _find_groups(self) -> None:
        world = self._world
        seen = id(world.default_pg), world.group_count, len(world.pg_group_ranks)
        if seen == self._groups_seen:
            return
        self._groups_seen = seen
        names, known = dict(world.pg_names), self._groups
        self._groups = {
            id(group): known[id(group)]
            if id(group) in known and known[id(group)].name == names[group]
            else Group(names[group], list(members))
            for group, members in dict(world.pg_group_ranks).items()
            if group in names and members
        }
        # A recorder reads the user's settings when it is first touched, so none is before its time.
        backends = " ".join(map(str, list(world.pg_backend_config.values())))
        for backend in recorders_for(backends):
            if backend not in self.recorders:
                self.recorders[backend] = Recorder(backend)
        self.group_changes += 1
        self._note_move()

    def _survey_groups(self) -> bool:
        """Finds which groups are in use, by their own counts. Returns whether any has one."""
        used, has_counts = [], False
        for own in list(self._world.pg_names):
            try:
                group, sequence = self._groups[id(own)], own._get_sequence_number_for_group()
            except (KeyError, RuntimeError):  # It is new, or its backend does not count.
                continue
            has_counts = True
            if sequence != group.sequence:
                group.sequence = sequence
                used.append(group)
        if used:
            self._peers = min(g.lowest for g in used), max(g.highest for g in used)
        if used and not self._has_recorder():
            self._note_move()
        return has_counts

    def _has_recorder(self) -> bool:
        recorders = self.recorders.values()
        return any(r.is_on for r in recorders) and all(r.is_safe for r in recorders)

    def _find_state(self, has_counts: bool) -> State:
        default = self._world.default_pg
        if default is None:
            return State.WATCHED
        if (default.rank(), default.size()) != (self.rank, self._world_size):
            return State.RENUMBERED
        if self._has_recorder():
            return State.WATCHED
        if not has_counts and self._groups:
            return State.UNREADABLE
        has_collectives = self._collectives() > self._transfers.count
        return State.NO_RECORDER if has_collectives else State.WATCHED

    # Looking

    def _note_move(self) -> None:
        self._moves += 1
        self._moved_at = time.monotonic()
        self._is_in_call = False

    def _is_still(self) -> bool:
        return time.monotonic() - self._moved_at >= STILL_AFTER

    def _read_counters(self) -> None:
        began = time.thread_time()
        moved = [recorder.has_moved() for recorder in self.recorders.values()]
        self._cost += (time.thread_time() - began - self._cost) / 16
        if self._cost > MOST_SECONDS_PER_TICK * self._stride and self._stride < LONGEST_STRIDE:
            self._stride *= 2
        transfers, self._transfers_seen = self._transfers_seen, self._transfers.count
        if any(moved) or transfers != self._transfers_seen:
            self._note_move()

    def _look_for_call(self) -> None:
        """Some calls wait without a record: set-up, monitored_barrier, NCCL's first in a group."""
        call = frames.call_of(self._thread)
        is_in_call = bool(call) and not frames.is_new(call[0])
        if self._is_in_call and not is_in_call:
            self._note_move()
        self._is_in_call = is_in_call

    def _look_for_debugger(self) -> None:
        """A rank with someone at its prompt counts as moving, so the others are in no stall."""
        threads = {self._followed, self._thread}
        self._is_debugged = any(map(frames.is_in_debugger, threads)) and is_attended()
        if self._is_debugged:
            self._note_move()

    def _is_held_up(self) -> bool:
        """Gloo's counters can show a collective as pending after two have ended out of order."""
        return self._thread in self._transfers.awaited or any(
            recorder.is_pending and (backend != "gloo" or frames.may_be_waiting(self._thread))
            for backend, recorder in self.recorders.items()
        )

    def look(self, tick: int | None) -> None:
        """Only a look at a tick is a fair sample of where the rank's time goes."""
        if tick is not None and tick % self._stride:
            return
        self._find_groups()
        self._read_counters()
        if self._is_debugged or self._is_still():
            self._look_for_debugger()
        if self._is_debugged:  # Its pace is a person's, and makes it no straggler.
            return
        if self._is_still() or self._thread != self._followed:
            self._thread = frames.stand_in_for(self._followed)
        is_recorded = self._has_recorder()
        if not is_recorded or self.state != State.WATCHED or self._samples % TICKS_PER_SURVEY == 0:
            self.state = self._find_state(self._survey_groups())
        if not is_recorded or time.monotonic() - self._moved_at >= STILL_AFTER / 4:
            self._look_for_call()
        if tick is not None and (is_recorded or self._transfers.count):
            self._samples += 1
            self._waiting_samples += self._is_in_call or self._is_held_up()

    # Telling

    def _collectives(self) -> int:
        if self._has_recorder():
            return sum(recorder.collectives for recorder in self.recorders.values())
        return sum(group.sequence for group in self._groups.values())

    def _awaits_collective(self) -> bool:
        """A wait for one that Gloo has had under way for long counts from the start of the wait."""
        pending = [backend for backend, recorder in self.recorders.items() if recorder.is_pending]
        if pending == ["gloo"] and self._is_still():
            return frames.any_thread_waits()
        return bool(pending)

    def counts(self) -> tuple[int, ...]:
        """The end of struct rank_report."""
        is_waiting = (
            self._is_in_call or self._thread in self._transfers.awaited or self._awaits_collective()
        )
        since_move = int((time.monotonic() - self._moved_at) * 1e6)
        samples = self._samples, self._waiting_samples
        return self._collectives(), self._moves, since_move, is_waiting, *samples, *self._peers

    def _describe_transfer(self, transfer: Transfer) -> dict[str, Any]:
        function, group_id, peer, tag = transfer
        group = self._groups.get(group_id)
        peer = group.global_rank(int(peer)) if group and peer is not None else None
        return {"function": function, "group": group and group.name, "peer": peer, "tag": int(tag)}

    def _describe_call(self, call: list[FrameType]) -> dict[str, Any]:
        described: dict[str, Any] = {"function": frames.function_of(call)}
        # In PyTorch 2.16 a group is made a call deeper than where its members are known.
        makers = (frame for frame in call if frame.f_code.co_name == "_new_process_group_helper")
        variables = dict(next(makers, call[0]).f_locals)
        if "global_ranks_in_group" in variables:
            members = variables["global_ranks_in_group"] or range(variables["group_size"])
            described.update(group=str(variables["group_name"]), members=ranges_of(members))
        elif "group" in variables:
            own = variables["group"]
            group = self._groups.get(id(self._world.default_pg if own is None else own))
            described.update(group=group and group.name)
            other = variables.get("group_src", variables.get("group_dst"))
            if group and isinstance(other, int):
                other = group.global_rank(other)
            else:  # Older releases take only global ranks.
                other = variables.get("src", variables.get("dst"))
            if isinstance(other, int):
                described.update(describe_other_end(described["function"], other))
        return described

    def notes(self, with_call: bool = True) -> bytes:
        """What the recorders do not say, as cli/hang/record.h takes it."""
        notes: dict[str, Any] = {"groups": {g.name: g.ranges for g in self._groups.values()}}
        if with_call:
            awaited = self._transfers.awaited.get(self._thread)
            call = frames.call_of(self._thread) if self._is_in_call and not awaited else []
            posted = list(self._transfers.posted.values())[-MOST_POSTED:]
            notes["posted"] = [self._describe_transfer(transfer) for transfer in posted]
            notes["moving"] = not self._is_still()
            if awaited:
                notes["call"] = self._describe_transfer(awaited)
            elif call:
                notes["call"] = self._describe_call(call)
            elif self._is_still() and self._collectives() and frames.any_thread_waits():
                notes["call"] = {"function": "wait"}
        return json.dumps(notes).encode()

    def answer(self) -> Iterator[bytes]:
        """A line of notes, the stack, and a line for each recorder."""
        yield self.notes()
        yield frames.format_stack(self._thread)
        for recorder in self.recorders.values():
            yield recorder.entries() if self._is_still() else recorder.latest_entry()
