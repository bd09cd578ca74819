"""Holds rankwire's reading of the machine to lscpu's and to that of the vendor's tool."""

from __future__ import annotations

import os
import shutil
from dataclasses import replace
from functools import partial

from .checks import FAILED, UNCHECKED, Finding, Stopped, perform, quote, record
from .survey import MASKS, Survey
from .wiring import LSCPU, compare_cpus, compare_devices

TOOLS = {
    "nvidia": ["nvidia-smi topo -m"],
    "amd": ["amd-smi topology", "rocm-smi --showtopo"],
    "intel": ["xpu-smi topology -m"],
}
USUAL_FOLDERS = "/usr/local/nvidia/bin", "/usr/lib/wsl/lib", "/opt/rocm/bin"
TOOL_SECONDS = 20


def output_of(survey: Survey, command: str) -> str:
    name, *arguments = command.split()
    path = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), *USUAL_FOLDERS]))
    if not path:
        raise Stopped(UNCHECKED, f"{name} is not on the PATH")
    unmasked = dict.fromkeys(mask for masks in MASKS.values() for mask in masks)
    ended = survey.runner.run([path, *arguments], {**unmasked, "LC_ALL": "C"}, TOOL_SECONDS)
    if ended.status != 0:
        raise Stopped(UNCHECKED, f"{name} {ended.how}", ended.output)
    return ended.stdout


def with_lscpu(survey: Survey) -> Finding:
    if os.environ.get("RANKWIRE_SYSROOT"):
        return Finding(UNCHECKED, "RANKWIRE_SYSROOT stands in for the machine that lscpu reads")
    finding = compare_cpus(survey.topology, output_of(survey, LSCPU))
    return replace(finding, output=quote(finding.output or ""))


def with_tool(survey: Survey, vendor: str, command: str) -> Finding:
    """The report keeps the tool's words even if they agree, since few real ones are published."""
    output, file = output_of(survey, command), survey.runner.new_folder() / "topology"
    file.write_text(output, encoding="utf-8")
    try:
        theirs = survey.runner.json(["topo", f"--topology={file}"], {"NCCL_TOPO_FILE": ""})
    except Stopped as stopped:
        if stopped.finding.result != FAILED:
            raise
        both = quote(f"{output}\n{stopped.finding.output}")
        # In a sandbox a tool may print a complaint and nothing else, and yet exit with 0.
        if len(output.strip().splitlines()) < 3:
            return Finding(UNCHECKED, "the tool printed no table", both)
        return Finding(FAILED, "rankwire cannot read what the tool prints", both)
    if vendor == "nvidia" and all(device["island"] is None for device in theirs["devices"]):
        # A reader cannot tell this table from that of -mp, which leaves the links out. We can.
        for n, device in enumerate(theirs["devices"]):
            device["island"] = n
    return replace(compare_devices(survey.topology, theirs, vendor), output=quote(output))


def check_topology(survey: Survey) -> None:
    perform("topology", "lscpu", partial(with_lscpu, survey))
    if not survey.vendor:
        record("topology", "the vendor's tool", Finding(UNCHECKED, "there is no device to show"))
        return
    for command in TOOLS[survey.vendor]:
        perform("topology", command, partial(with_tool, survey, survey.vendor, command))
