"""Which Python runs the script. package/test_wheel.py has the same with pip itself."""

import shutil

import pytest

RECORD = "site-packages/rankwire-0.1.0.dist-info/RECORD"
INSTALLED = f"lib/python3.12/{RECORD}"
STANDARD_LIBRARY = "lib/python3.12/os.py"


def make(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.mark.parametrize(
    ("files", "taken"),
    [
        pytest.param(["pyvenv.cfg", INSTALLED], "python3", id="venv"),
        pytest.param(["pyvenv.cfg", f"lib64/python3.13t/{RECORD}"], "python3", id="lib64"),
        pytest.param([STANDARD_LIBRARY, INSTALLED], "python3.12", id="conda or a whole prefix"),
        pytest.param([], "active", id="copied beside a Python"),
        pytest.param(["pyvenv.cfg"], "active", id="copied into a venv"),
        pytest.param([STANDARD_LIBRARY], "active", id="meson install"),
        pytest.param([INSTALLED], "active", id="pip install --user"),
        pytest.param(
            [STANDARD_LIBRARY, INSTALLED.replace("site-", "dist-")], "active", id="Debian's pip"
        ),
        pytest.param(["pyvenv.cfg", INSTALLED, "pipx_metadata.json"], "active", id="pipx"),
        pytest.param(["pyvenv.cfg", INSTALLED, "uv-receipt.toml"], "active", id="uv tool"),
    ],
)
def test_the_neighbour_is_taken_only_where_pip_installed_us(host, rankwire, files, taken):
    prefix = host.folder / "a [prefix]"
    for name in files:
        make(prefix / name)
    for name in ("python3", "python3.12"):
        make(prefix / "bin" / name, f"#!/bin/sh\necho {name}")
    make(host.folder / "active/python", "#!/bin/sh\necho active")
    make(host.folder / "links/python3", "#!/bin/sh\necho beside the link")
    link = host.folder / "links/rankwire"
    link.symlink_to(shutil.copy(rankwire, prefix / "bin"))

    env = {"PATH": f"{host.folder}/active:{prefix}/bin:{host.env['PATH']}"}
    for command in (link, link.resolve()):
        assert host.start(command, "run", "-m", "any", env=env).exits(0).stdout == f"{taken}\n"


@pytest.mark.unsanitized
def test_the_neighbour_is_found_without_proc(host, rankwire):
    venv = host.folder / "venv"
    for name in ("pyvenv.cfg", INSTALLED):
        make(venv / name)
    make(venv / "bin/python3", "#!/bin/sh\necho neighbour")
    command = shutil.copy(rankwire, venv / "bin")
    host.start("mount", "-t", "tmpfs", "none", "/proc").exits(0)
    assert host.start(command, "run", "-m", "any").exits(0).stdout == "neighbour\n"
