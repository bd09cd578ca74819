"""selftest.py MODULE ARGUMENT...: runs a module of the package beside it, as a program.

Any Python 3 must be able to read this much, since RHEL 8's own is 3.6.
"""

import importlib
import os
import sys

if sys.version_info < (3, 8):  # noqa: UP036
    sys.exit("this Python is older than 3.8; set PYTHON_EXEC to the one that has PyTorch")

if getattr(sys.flags, "safe_path", False):  # PYTHONSAFEPATH leaves this folder out.
    sys.path.insert(0, os.path.dirname(__file__))

importlib.import_module("_rankwire_selftest." + sys.argv[1]).main(*sys.argv[2:])
