"""A root file system like RHEL 8's, in which an ordinary user has a Python and no compiler.

The C library, its loader and its modules for name lookup are AlmaLinux 8's, from conda-forge's
sysroot. Python, the shell and the tools are conda-forge's. Of this machine it shows only /dev,
/proc and /sys, and the packages of one environment with PyTorch.
"""

import os
import shlex
import shutil
import sys
from pathlib import Path

from package.common import ROOT, output

from .common import need

UID = 4242
HOME = "/home/user"
TOOLS = "bash", "coreutils", "grep", "gzip", "tar", "pip", "libstdcxx"


class OldSystem:
    def __init__(self, root, python, torch=None):
        self.root, self.home, self.entered = root, root / HOME[1:], set()
        sysroot = need("toolchain", "x86_64") / "sysroot"
        self.mounts = {
            "lib64": sysroot / "lib64",
            "opt/conda": need("conda", "old-system", python, *TOOLS),
        }
        if torch:
            (self.mounts["opt/torch"],) = need("python", torch).parents[1].glob("lib/*/site-*")
        for folder in (*self.mounts, "bin", "dev", "etc", "proc", "sys", "tmp", "usr/bin"):
            (root / folder).mkdir(parents=True)
        root.chmod(0o755)
        (root / "tmp").chmod(0o1777)
        (root / "bin/sh").symlink_to("/opt/conda/bin/bash")
        (root / "usr/bin/env").symlink_to("/opt/conda/bin/env")
        # PyTorch's wheels count on the system for these.
        (root / "usr/lib64").mkdir()
        for name in ("libgcc_s.so.1", "libstdc++.so.6", "libz.so.1"):
            (root / "usr/lib64" / name).symlink_to(f"/opt/conda/lib/{name}")
        (root / "etc/hosts").touch()
        (root / "etc/nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
        (root / "etc/passwd").write_text(f"user:x:{UID}:{UID}::{HOME}:/bin/sh\n")
        shutil.copytree(ROOT / "examples", self.home)
        os.chown(self.home, UID, UID)

    def mount_on(self, host):
        """A host has its own mounts, which end with it."""
        for place, source in self.mounts.items():
            output(*host.command("mount", "--bind", "--read-only", source, self.root / place))
        for place in ("dev", "proc", "sys", "etc/hosts"):
            output(*host.command("mount", "--rbind", f"/{place}", self.root / place))
        self.entered.add(host)

    def start(self, host, *words, **variables):
        if host not in self.entered:
            self.mount_on(host)
        variables |= {"HOME": HOME, "PATH": f"{HOME}/env/bin:/opt/conda/bin"}
        settings = (f"{name}={value}" for name, value in variables.items())
        enter = sys.executable, Path(__file__).with_name("enter.py"), self.root, UID
        return host.start(*enter, *settings, *words)

    def shell(self, host, script):
        return self.start(host, "/bin/sh", "-ec", script).exits(0).stdout

    def make_environment(self, host):
        self.shell(host, "python -m venv --without-pip env")
        if "opt/torch" in self.mounts:
            self.shell(host, "cd env/lib/*/site-packages; echo /opt/torch >torch.pth")

    def install_wheel(self, host, wheel):
        pip = "/opt/conda/bin/python -m pip --python env/bin/python"
        shutil.copy(wheel, self.home)
        self.make_environment(host)
        self.shell(host, f"{pip} install --no-index {wheel.name}")
        return f"{HOME}/env/bin/rankwire"

    def install_tarball(self, host, tarball):
        """Into a folder with spaces in its name, to be run through a symbolic link."""
        shutil.copy(tarball, self.home)
        self.make_environment(host)
        folder = shlex.quote(f"{HOME}/my own tools")
        self.shell(host, f"mkdir {folder}; tar -xf {tarball.name} -C {folder}")
        self.shell(host, f"mkdir bin; ln -s {folder}/*/bin/rankwire bin")
        return f"{HOME}/bin/rankwire"
