"""carry.py PATCHELF BINARY PROBE SEARCH_PATH NEW_BINARY NEW_PROBE LIBRARY...

Copies a binary with the shared libraries that it needs beyond libc. They get names of their own,
so that they neither replace nor are replaced by another copy in the same process.

auditwheel does this for most wheels, but it puts a Python script in front of each command.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

PART_OF_LIBC = re.compile(r"lib(c|dl|m|pthread|rt|util)\.so|ld[-.6]|libc\.musl")


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def needed_by(binary: str) -> dict[str, str]:
    found = re.findall(r"^\s*(lib\S+) => (.+) \(0x", output_of("ldd", binary), re.MULTILINE)
    return {name: path for name, path in found if not PART_OF_LIBC.match(name)}


def new_name(library: str) -> str:
    return f"librankwire-{library.removeprefix('lib').split('.')[0]}.so.0"


def main(patchelf: str, binary: str, probe: str, search_path: str, *outputs: str) -> None:
    new_binary, new_probe, *libraries = map(Path, outputs)
    shutil.copy(probe, new_probe)
    if not libraries:  # They are linked in, and the binary may be for another processor.
        shutil.copy(binary, new_binary)
        return

    needed = needed_by(binary)
    expected = sorted(library.name for library in libraries)
    if sorted(map(new_name, needed)) != expected:
        sys.exit(
            f"{binary} needs {sorted(needed)}, but the wheel is set to carry {expected}.\n"
            "Correct `carried` in packaging/wheel/meson.build."
        )

    def copy(source: str, target: Path, search_path: str) -> None:
        shutil.copyfile(source, target)
        target.chmod(0o755)
        for name in needed:
            output_of(patchelf, "--replace-needed", name, new_name(name), target)
        output_of(patchelf, "--force-rpath", "--set-rpath", search_path, target)

    copy(binary, new_binary, search_path)
    for name, source in needed.items():
        library = new_binary.with_name(new_name(name))
        copy(source, library, "$ORIGIN")
        output_of(patchelf, "--set-soname", library.name, library)


if __name__ == "__main__":
    main(*sys.argv[1:])
