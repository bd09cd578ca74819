"""collect.py [--write] SOURCES: holds the texts in this folder to the libraries' own sources.

SOURCES has a folder for each library, as scripts/need-toolchain leaves it.
"""

import argparse
import re
import sys
from pathlib import Path

SCRYPT = "src/libsodium/crypto_pwhash/scryptsalsa208sha256"

# A library's licence file, and then a source file for each other holder or set of terms. Files that
# are in the public domain, or are not built for Linux, are left out.
FILES = {
    "expat": ["COPYING"],
    "jansson": ["LICENSE", "src/memory.c", "src/pack_unpack.c", "src/version.c"],
    "libsodium": [
        "LICENSE",
        "src/libsodium/crypto_hash/sha256/cp/hash_sha256_cp.c",
        f"{SCRYPT}/sse/pwhash_scryptsalsa208sha256_sse.c",
        f"{SCRYPT}/scrypt_platform.c",
    ],
    "libuv": ["LICENSE", "include/uv/tree.h", "src/heap-inl.h", "src/idna.c", "src/inet.c"],
}


def terms_in(file: Path) -> str:
    text = file.read_text()
    if file.suffix not in (".c", ".h"):
        return text.strip()
    comments: list[str] = re.findall(r"/\*.*?\*/", text, re.DOTALL)
    return next(comment for comment in comments if "Copyright" in comment)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--write", action="store_true")
    parser.add_argument("sources", type=Path)
    arguments = parser.parse_args()
    for library in arguments.sources.iterdir():
        kept = Path(__file__).with_name(f"{library.name}.txt")
        parts = (f"==> {name} <==\n\n{terms_in(library / name)}\n" for name in FILES[library.name])
        text = "\n".join(parts)
        if arguments.write:
            kept.write_text(text)
        elif kept.read_text() != text:
            sys.exit(
                f"{kept} differs from the terms in {library.resolve()}.\n"
                f"Run `python3 {sys.argv[0]} --write {arguments.sources}`, and read what changed."
            )


if __name__ == "__main__":
    main()
