"""Nothing that was released goes away."""

import json
import shutil
import subprocess

import pytest

from . import interface, lists


@pytest.mark.parametrize("kind", interface.KINDS)
def test_the_interface_is_as_listed(rankwire, kind):
    complaints = lists.complaints(kind, interface.KINDS[kind](rankwire))
    assert not complaints, "\n".join(complaints)


def gone(kind, present):
    complaints = lists.complaints(kind, present)
    return [each.partition(" was released")[0] for each in complaints if "is gone" in each]


def test_a_build_without_a_flag_or_a_symbol_is_caught(rankwire, tmp_path):
    (tmp_path / "rankwire").write_text(f'#!/bin/sh\n"{rankwire}" "$@" | grep -v "^  --svg"\n')
    (tmp_path / "rankwire").chmod(0o755)
    assert gone("flags", interface.flags(tmp_path / "rankwire")) == ["topo --svg"]

    (tmp_path / "lib").mkdir()
    source = "".join(f"void {name}(void) {{}}\n" for name in lists.read("symbols") - {"rw_join"})
    command = ["cc", "-shared", "-xc", "-", "-o", tmp_path / "lib/librankwire.so"]
    subprocess.run(command, input=source, text=True, check=True)
    assert gone("symbols", interface.symbols(tmp_path / "rankwire")) == ["rw_join"]


def test_a_build_that_ignores_or_renames_a_variable_is_caught(rankwire, tmp_path):
    changed = f'env -u RANKWIRE_TP "{rankwire}" "$@" | sed s/^RANKWIRE_NICS=/RANKWIRE_HCAS=/'
    (tmp_path / "rankwire").write_text(f"#!/bin/sh\n{changed}\n")
    (tmp_path / "rankwire").chmod(0o755)
    seen = interface.variables(tmp_path / "rankwire", to_try=["TP", "PP"])
    assert {"RANKWIRE_PP", "RANKWIRE_HCAS"} <= seen
    assert not {"RANKWIRE_TP", "RANKWIRE_NICS"} & seen


def test_a_renamed_argument_is_caught(tmp_path):
    shutil.copytree(interface.ROOT / "python", tmp_path / "python")
    for path in tmp_path.rglob("*.py"):
        path.write_text(path.read_text().replace("nnodes", "hosts"))
    assert "rankwire.plan(nnodes)" in gone("python", interface.python(None, tmp_path))


def test_a_lost_field_is_caught_and_stays_listed(tmp_path):
    before = set(interface.paths_in({"ranks": [{"pci": None, "env": {"A": "b"}}]}, "plan"))
    after = set(interface.paths_in({"ranks": [{"bus": None, "env": {}}]}, "plan"))
    lost = "plan.ranks[].pci was released and is gone; put it back"
    lists.extend("fields", before, tmp_path)
    assert lists.complaints("fields", after, tmp_path) == [
        lost,
        "plan.ranks[].bus is new; run 'make interface' to list it",
    ]
    lists.extend("fields", after, tmp_path)
    assert lists.complaints("fields", after, tmp_path) == [lost]


def only_as_in(old, new):
    """`new`, less the fields that were added since `old` was written."""
    if isinstance(old, dict):
        return {key: only_as_in(old[key], new[key]) for key in old if key != "schema"}
    if isinstance(old, list):
        return [only_as_in(*pair) for pair in zip(old, new, strict=True)]
    return new


@pytest.mark.parametrize("name", sorted(path.name for path in lists.RELEASED.glob("*-schema-*")))
def test_a_saved_topology_opens_whole(rankwire, name):
    path = lists.RELEASED / name
    saved = json.loads(path.read_text())
    saved = saved.get("hosts", [saved])[0].get("topology", saved)
    opened = json.loads(interface.output_of(rankwire, "topo", "--json", "--topology", path))
    assert only_as_in(saved, opened) == only_as_in(saved, saved)
