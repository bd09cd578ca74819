"""What pip installs."""

import os
import re
import shutil
import sys

import pytest

from .common import EXAMPLES, ROOT, assert_licences_are_carried, assert_trained, output


def test_the_command_is_native_and_all_libraries_but_libc_are_carried(installed):
    assert installed.command.read_bytes()[:4] == b"\x7fELF"
    package = installed.site_packages / "rankwire"
    for binary in (installed.command, package / "librankwire.so.0", package / "rankwire-watcher"):
        libraries = dict(re.findall(r"(\S+) => (\S+)", output("ldd", binary)))
        carried = {name for name, path in libraries.items() if str(installed.folder) in path}
        assert {"librankwire-uv.so.0", "librankwire-jansson.so.0"} <= carried
        assert all(re.match(r"lib(c|dl|m|pthread|rt)\.so", name) for name in {*libraries} - carried)


def test_each_carried_library_has_its_licence(installed):
    carried = installed.folder.rglob("librankwire-*.so.0")
    libraries = {re.split(r"[-.]", file.name)[1] for file in carried}
    assert_licences_are_carried(installed.folder, libraries)


def test_the_commit_is_that_of_these_sources_or_none(tmp_path):
    def commit_of(folder):
        return output("sh", folder / "packaging/name-commit").strip()

    def git(*words):
        author = "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=0"
        return output("git", *author, *words, cwd=ours).strip()

    ours = tmp_path / "ours"
    for folder in (ours, ours / "copied"):
        shutil.copytree(ROOT / "packaging", folder / "packaging")
        shutil.copy(ROOT / ".gitattributes", folder)
        (folder / "packaging/commit.txt").write_text("$Format:%H$\n")
    assert commit_of(ours) == ""
    git("init")
    git("add", ".gitattributes", "packaging")
    git("commit", "--no-verify", "--message=All")
    head = git("rev-parse", "HEAD")[:12]
    git("worktree", "add", "--detach", tmp_path / "worktree")
    git("archive", "--output", tmp_path / "all.tar", "HEAD")
    shutil.unpack_archive(tmp_path / "all.tar", ours / "archive")
    assert [commit_of(f) for f in (ours, tmp_path / "worktree", ours / "archive")] == [head] * 3
    assert commit_of(ours / "copied") == ""
    (ours / "packaging/meson.build").write_text("")
    assert commit_of(ours) == f"{head}-dirty"


def test_the_rest_of_the_wheel(installed, wheel):
    assert "-py3-none-" in wheel.name
    assert (installed.site_packages / "rankwire/py.typed").exists()
    assert (installed.site_packages / "rankwire/_watch/progress.py").exists()
    for folder in (installed.site_packages / "rankwire", installed.folder / "share/rankwire"):
        assert (folder / "rankwire-no-gil.so").exists()
    assert (installed.folder / "share/rankwire/rankwire-preload.so").exists()
    assert (installed.folder / "share/man/man1/rankwire.1").exists()
    assert (installed.folder / "share/bash-completion/completions/rankwire.bash").exists()


def test_command_and_package_find_their_helper(installed, host, machines, tmp_path):
    """The stand-in is no NVML, which only a helper that has started can find out."""
    (tmp_path / "empty.c").write_text("int unused;")
    output("cc", "-shared", tmp_path / "empty.c", "-o", tmp_path / "libnvidia-ml.so.1")
    root = shutil.copytree(machines["nvidia"], tmp_path / "root", symlinks=True)
    for information in root.glob("proc/driver/nvidia/gpus/*/information"):
        information.write_text(re.sub(r"GPU-\S+", "GPU-????", information.read_text()))
    env = {"RANKWIRE_SYSROOT": str(root), "LD_LIBRARY_PATH": str(tmp_path)}
    in_python = installed.python, "-c", "import rankwire; rankwire.whoami()"
    for words in ((installed.command, "whoami"), in_python):
        host.start(*words, env=env).exits(0, "nvmlInit")


@pytest.mark.parametrize("scheme", ["--user", "--target"])
def test_other_places_that_need_no_root(wheel, dist, host, tmp_path, scheme):
    env = os.environ | {"PYTHONUSERBASE": str(tmp_path), "PIP_BREAK_SYSTEM_PACKAGES": "1"}
    python = os.path.realpath(sys.executable)
    where = ["--user"] if scheme == "--user" else ["--target", tmp_path]
    pip = sys.executable, "-m", "pip", "--python", python
    output(*pip, "install", "--no-index", "--ignore-installed", *where, wheel, env=env)
    program = "import rankwire; print('rankwire', rankwire.__version__)"
    commit = (dist / "url").read_text().rpartition("@")[2][:12]
    version = f"{output(python, '-c', program, cwd=tmp_path, env=env).strip()} (commit {commit})\n"
    assert output(tmp_path / "bin/rankwire", "--version") == version
    assert output(python, "-m", "rankwire", "--version", cwd=tmp_path, env=env) == version

    (tmp_path / "bin/python3").symlink_to("/bin/false")  # Only pip's own would be taken.
    output(*host.command(tmp_path / "bin/rankwire", "run", "-m", "site"), env=env)


def test_ranks_get_the_python_that_pip_installed_the_command_into(installed, host):
    (host.folder / "rankwire").symlink_to(installed.command)
    (host.folder / "where.py").write_text("import sys; print(sys.prefix)")
    launcher = host.start("./rankwire", "run", "where.py", env={"PATH": "/usr/bin:/bin"})
    assert launcher.exits(0).stdout == f"{installed.folder}\n"


def test_as_a_module_it_gives_the_ranks_its_own_python(installed, host):
    """Which is not the one that the command would take, but another name for it."""
    python = installed.python.with_name("other-python")
    python.symlink_to(installed.python)
    (host.folder / "where.py").write_text(
        "import os, sys; print(sys.executable, [name for name in os.environ if 'PYTHON' in name])"
    )
    inherited = host.start(python, "where.py").exits(0).stdout
    words = python, "-m", "rankwire", "run"
    assert host.start(*words, "where.py").exits(0).stdout == inherited
    chosen = host.start(*words, "where.py", env={"PYTHON_EXEC": str(installed.python)})
    assert chosen.exits(0).stdout.startswith(f"{installed.python} ")
    host.start(*words, "--no-python", "sh", "-c", "exit 7").exits(7)


@pytest.mark.slow
def test_from_a_git_url(install, dist, host):
    """pip looks in its cache only for a requirement that has a name."""
    new = install(f"--cache-dir={dist}/cache", f"{(dist / 'url').read_text()}#egg=rankwire")
    run = new.command, "run", "--nproc-per-node=2"
    assert_trained(host.start(*run, EXAMPLES / "train_pytorch.py"), ranks=2)
