"""What tells one device from another, and whether two lists of devices agree. All of it is pure."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .checks import FAILED, PASSED, UNCHECKED, Finding, counted, listed

INTEL = 0x8086

# Intel's drivers put the vendor, the PCI domain, bus and device, and the tile plus one in a UUID.
INTEL_UUID = struct.Struct("<H4xHBB5xB")

FIELDS = {"uuid": "UUID", "pci": "PCI address", "tile": "tile"}


@dataclass(frozen=True)
class Identity:
    """What is unknown is None."""

    uuid: str | None = None  # in lower case, without "GPU-" or "MIG-"
    pci: str | None = None  # without the function, which PyTorch does not tell
    tile: int | None = None

    def __str__(self) -> str:
        words = self.pci, self.uuid, None if self.tile is None else f"tile {self.tile}"
        return " ".join(filter(None, words)) or "unknown"

    def shared_fields(self, other: Identity) -> list[str]:
        return [name for name in FIELDS if None not in (getattr(self, name), getattr(other, name))]

    def may_be(self, other: Identity) -> bool:
        shared = self.shared_fields(other)
        return all(getattr(self, name) == getattr(other, name) for name in shared)


def slot(domain: int, bus: int, device: int) -> str:
    return f"{domain:04x}:{bus:02x}:{device:02x}"


def from_names(uuid: str | None, pci: str | None, tile: int | None = None) -> Identity:
    """As rankwire and nvidia-smi write them. The latter has a domain of eight digits."""
    numbers = [int(part, 16) for part in pci.split(".")[0].split(":")] if pci else None
    is_named = uuid is not None and uuid.startswith(("GPU-", "MIG-"))
    bare = uuid[4:].lower() if uuid and is_named else None
    return Identity(bare, slot(*numbers) if numbers else None, tile)


def from_rankwire(device: dict[str, Any]) -> Identity:
    """For a rank of `plan` or a device of `topo`."""
    return from_names(device["uuid"], device["pci"], device.get("tile"))


def from_pytorch(vendor: str, properties: Any) -> Identity:
    """Older releases have neither the UUID nor the address."""
    uuid = str(getattr(properties, "uuid", ""))
    raw = bytes.fromhex(uuid.replace("-", ""))
    if vendor == "intel":
        return from_intel_uuid(raw)
    if vendor == "amd":  # HIP's sixteen bytes are the digits of ROCr's UUID, as text.
        uuid = raw.decode() if raw.isalnum() else ""
    numbers = [getattr(properties, f"pci_{name}_id", -1) for name in ("domain", "bus", "device")]
    return Identity(
        uuid.lower() if any(raw) and uuid else None, None if -1 in numbers else slot(*numbers)
    )


def from_intel_uuid(raw: bytes) -> Identity:
    """Some cards have a serial number there instead."""
    if len(raw) != INTEL_UUID.size:
        return Identity()
    vendor, domain, bus, device, tile = INTEL_UUID.unpack(raw)
    if vendor != INTEL:
        return Identity()
    return Identity(None, slot(domain, bus, device), tile - 1 if tile else None)


def is_reordering(ours: Sequence[Identity], theirs: Sequence[Identity]) -> bool:
    return all(any(one.may_be(other) for other in theirs) for one in ours) and all(
        any(one.may_be(other) for one in ours) for other in theirs
    )


def side_by_side(ours: Sequence[Identity], theirs: Sequence[Identity], runtime: str) -> str:
    sides = ("rankwire", ours), (runtime, theirs)
    return "\n".join(f"{who}, {n}: {one}" for who, side in sides for n, one in enumerate(side))


def compare(ours: Sequence[Identity], theirs: Sequence[Identity], runtime: str) -> Finding:
    """Both are by ordinal."""
    both, count = side_by_side(ours, theirs, runtime), counted(len(ours), "device")
    if len(ours) != len(theirs):
        return Finding(
            FAILED, f"rankwire finds {count}, but {runtime} {len(theirs) or 'none'}", both
        )
    if not ours:
        return Finding(PASSED, f"no device, as in {runtime}")
    for n, one in enumerate(ours):
        if not one.may_be(theirs[n]):
            what = "order" if is_reordering(ours, theirs) else "identity"
            detail = f"device {n} is {one} to rankwire, but {theirs[n]} to {runtime}"
            return Finding(FAILED, f"the {what} differs: {detail}", both)
    shared = [one.shared_fields(theirs[n]) for n, one in enumerate(ours)]
    known = [word for name, word in FIELDS.items() if all(name in each for each in shared)]
    if not known:
        detail = f"{count}, as in {runtime}, but no UUID or PCI address is known to both"
        return Finding(UNCHECKED, detail)
    known[:0] = ["order"] * (len(ours) > 1)
    return Finding(PASSED, f"{count}, with the same {listed(known)} as in {runtime}")
