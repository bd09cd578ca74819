"""The masks to try: every form that users write, and the usual mistakes. All of it is pure.

Each names only devices that the inherited mask leaves, since the others may be another job's.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

CUDA, ROCR, HIP = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"
ZE, SELECTOR, HIERARCHY = "ZE_AFFINITY_MASK", "ONEAPI_DEVICE_SELECTOR", "ZE_FLAT_DEVICE_HIERARCHY"

ABSENT = "999"
UUID_START = len("GPU-") + 8


@dataclass(frozen=True)
class Names:
    """What masks call one visible device."""

    number: str  # with no other mask set
    uuid: str | None
    own: Mapping[str, str]  # the variables with which --mask gives it to a rank


def lists(first: str, last: str) -> Iterator[str]:
    """Of numbers, in the grammars that NVIDIA and AMD nearly share."""
    yield last
    if first != last:
        yield f"{last},{first}"
    yield f"{first},{ABSENT},{last}"
    yield f"{last},{last}"
    yield f" {last},"
    yield f"{first}-{first}"
    yield "-1"
    yield ""


def uuid_lists(first: Names, last: Names) -> Iterator[str]:
    if not first.uuid or not last.uuid:
        return
    yield last.uuid if first.uuid == last.uuid else f"{last.uuid},{first.uuid}"
    yield last.uuid[:UUID_START]


def for_nvidia(first: Names, last: Names, is_masked: bool) -> Iterator[Mapping[str, str | None]]:
    for mask in (*lists(first.number, last.number), *uuid_lists(first, last)):
        yield {CUDA: mask}
    if last.uuid and first != last:
        yield {CUDA: f"{last.uuid},{first.number}"}
    if not is_masked:  # Else its numbers might come to mean other devices.
        yield {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def for_amd(first: Names, last: Names, is_masked: bool) -> Iterator[Mapping[str, str | None]]:
    for name in ROCR, HIP:
        for mask in (*lists(first.number, last.number), *uuid_lists(first, last)):
            # Some releases take an empty mask for none, which would show every device.
            if mask or not is_masked:
                yield {ROCR: None, HIP: None, CUDA: None, name: mask}
    yield {ROCR: None, HIP: None, CUDA: last.number}
    if first != last:
        yield {ROCR: f"{last.number},{first.number}", HIP: "1", CUDA: None}
        yield {ROCR: None, HIP: last.number, CUDA: first.number}


def for_intel(first: Names, last: Names, is_masked: bool) -> Iterator[Mapping[str, str | None]]:
    """An entry means a card or a tile, by the hierarchy, so the entries are --mask's own."""
    low, high = first.own[ZE], last.own[ZE]
    for mask in f"{high},{low}", f"{ABSENT},{high}", f"{high},{high}":
        yield {ZE: mask, SELECTOR: None}
    yield {ZE: f"{low},{high}", SELECTOR: f"level_zero:{int(low != high)}"}
    if not is_masked:
        yield {ZE: ""}
        yield {SELECTOR: "level_zero:gpu"}
        for hierarchy in "FLAT", "COMPOSITE", "COMBINED":
            yield {HIERARCHY: hierarchy}
        yield {HIERARCHY: "COMPOSITE", ZE: "0.1"}


def to_try(
    vendor: str, devices: Sequence[Names], is_masked: bool
) -> Iterator[Mapping[str, str | None]]:
    """Each is what to change in the environment. A variable of None is to be unset."""
    forms = {"nvidia": for_nvidia, "amd": for_amd, "intel": for_intel}[vendor]
    return forms(devices[0], devices[-1], is_masked)
