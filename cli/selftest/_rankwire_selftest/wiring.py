"""Whether two descriptions of a machine agree, where both tell. All of it is pure.

Each is what `rankwire topo --json` prints: ours for the machine, theirs for a tool's output.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import combinations
from typing import Any

from .checks import FAILED, PASSED, UNCHECKED, Finding, counted, listed
from .identity import from_rankwire

DISTANCES = "PIX", "PXB", "PHB", "NODE", "SOCKET", "SYS"
LSCPU = "lscpu -p=CPU,CORE,SOCKET,NODE,MAXMHZ"


def cpu_set(text: str | None) -> frozenset[int]:
    spans = (span.split("-") for span in (text or "").split(",") if span)
    return frozenset(n for span in spans for n in range(int(span[0]), int(span[-1]) + 1))


def groups(labels: dict[int, Hashable]) -> set[frozenset[int]]:
    """The keys that share each label. How the labels are numbered does not matter."""
    found: dict[Hashable, set[int]] = {}
    for key, label in labels.items():
        found.setdefault(label, set()).add(key)
    return set(map(frozenset, found.values()))


def compare_cpus(ours: dict[str, Any], table: str) -> Finding:
    """`table` is from LSCPU, which leaves empty what it does not know."""
    rows = [line.split(",") for line in table.splitlines() if line[:1].isdigit()]
    if not cpu_set(ours["cpus"]) or not rows:
        return Finding(UNCHECKED, "the CPUs are not described here")
    cpus, agreed = cpu_set(ours["cpus"]) & {int(row[0]) for row in rows}, []
    levels = ("cores", "core"), ("sockets", "socket"), ("numa_nodes", "NUMA node")
    for column, (key, noun) in enumerate(levels, 1):
        # A core's number may count within its socket, and on Arm within its kind, as in a GB10.
        theirs: dict[int, Hashable] = {
            int(row[0]): (row[1], row[2], row[4]) if key == "cores" else row[column]
            for row in rows
            if int(row[0]) in cpus and row[column].isdigit()
        }
        mine = {cpu_set(each["cpus"]) & cpus for each in ours[key]} - {frozenset()}
        if mine and theirs and mine != groups(theirs):
            detail = f"rankwire finds {counted(len(mine), noun)}, and lscpu {len(groups(theirs))}"
            return Finding(FAILED, f"the {noun}s have other CPUs: {detail}", table)
        agreed += [counted(len(mine), noun)] if mine and theirs else []
    if not agreed:
        return Finding(UNCHECKED, "the cores and sockets are not described here")
    return Finding(PASSED, f"the same CPUs in {listed(agreed)}")


def cards_of(devices: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """One of each card's partitions stands for it."""
    return list({each["pci"] or n: each for n, each in enumerate(devices)}.values())


def match(
    ours: Sequence[dict[str, Any]], theirs: Sequence[dict[str, Any]]
) -> list[tuple[dict[str, Any], dict[str, Any]]] | None:
    """By address, or else in the order of addresses, as the tools count. None if that fails.

    A tool may list partitions or whole cards, and those that this process cannot open or not.
    """
    usable = [device for device in ours if not device["problem"]]
    if all(device["pci"] for device in theirs):
        by_slot = {from_rankwire(device).pci: device for device in theirs}
        pairs = [(card, by_slot.get(from_rankwire(card).pci)) for card in cards_of(usable)]
        found = [(card, other) for card, other in pairs if other]
        return found if len(found) == len(pairs) else None
    for mine in cards_of(usable), cards_of(ours), usable, ours:
        if len(mine) == len(theirs):
            in_order = sorted(mine, key=lambda device: device["pci"] or "")
            return [(device, theirs[n]) for n, device in enumerate(in_order)]
    return None


def nearest_nics(machine: dict[str, Any], device: dict[str, Any], names: set[str]) -> set[str]:
    distances = {
        machine["nics"][n]["name"]: DISTANCES.index(distance)
        for n, distance in enumerate(device["nic_distances"] or [])
        if machine["nics"][n]["name"] in names and distance in DISTANCES
    }
    return {name for name, far in distances.items() if far == min(distances.values())}


class Comparison:
    """Each aspect yields, for all that both sides tell, None or how they differ."""

    def __init__(self, ours: dict[str, Any], theirs: dict[str, Any], pairs: list[Any]) -> None:
        self.ours, self.theirs, self.pairs = ours, theirs, pairs

    def nodes(self) -> Iterator[str | None]:
        for mine, other in self.pairs:
            if None not in (mine["numa"], other["numa"]):
                differs = f"{mine['pci']} is on NUMA node {mine['numa']}, not {other['numa']}"
                yield None if mine["numa"] == other["numa"] else differs

    def cpus(self) -> Iterator[str | None]:
        """A tool may show only those of its cpuset, and all of them where it cannot tell."""
        allowed = cpu_set(self.ours["allowed_cpus"])
        for mine, other in self.pairs:
            near, stated = (cpu_set(device["cpus"]) & allowed for device in (mine, other))
            if near and stated and (stated != allowed or near == allowed):
                differs = f"{mine['pci']} is near CPUs {mine['cpus']}, not {other['cpus']}"
                yield None if near == stated else differs

    def links(self) -> Iterator[str | None]:
        told = [pair for pair in self.pairs if None not in (pair[0]["island"], pair[1]["island"])]
        for (one, their_one), (two, their_two) in combinations(told, 2):
            is_linked = one["island"] == two["island"]
            differs = f"{one['pci']} and {two['pci']} are {'' if is_linked else 'not '}linked"
            yield None if is_linked == (their_one["island"] == their_two["island"]) else differs

    def nics(self) -> Iterator[str | None]:
        """rankwire tells finer distances than the tools do, so its nearest may be fewer."""
        names = {nic["name"] for nic in self.ours["nics"]}
        names &= {nic["name"] for nic in self.theirs["nics"]}
        for mine, other in self.pairs:
            near = nearest_nics(self.ours, mine, names)
            stated = nearest_nics(self.theirs, other, names)
            if near and stated:
                ours, theirs = (",".join(sorted(each)) for each in (near, stated))
                yield (
                    None if near <= stated else f"{mine['pci']} is nearest to {ours}, not {theirs}"
                )


def compare_devices(ours: dict[str, Any], theirs: dict[str, Any], vendor: str) -> Finding:
    mine = [device for device in ours["devices"] if device["vendor"] == vendor]
    pairs = match(mine, theirs["devices"])
    if pairs is None:
        detail = f"rankwire finds {counted(len(mine), 'device')}, which are not the tool's"
        return Finding(FAILED, f"{detail} {len(theirs['devices'])}")
    comparison = Comparison(ours, theirs, pairs)
    aspects: dict[str, Callable[[], Iterator[str | None]]] = {
        "NUMA nodes": comparison.nodes,
        "CPUs": comparison.cpus,
        "links": comparison.links,
        "nearest NICs": comparison.nics,
    }
    found = {name: list(aspect()) for name, aspect in aspects.items()}
    differences = [each for outcomes in found.values() for each in outcomes if each]
    if differences:
        more = f", and {len(differences) - 1} more" if differences[1:] else ""
        return Finding(FAILED, f"unlike the tool, rankwire finds that {differences[0]}{more}")
    same = [name for name in found if found[name]]
    untold = [name for name in found if not found[name]]
    detail = counted(len(pairs), "device") + (f", with the same {listed(same)}" if same else "")
    detail += f"; nothing to compare of {listed(untold)}" if untold else ""
    return Finding(PASSED if same else UNCHECKED, detail)
