"""enter.py ROOT UID COMMAND...: runs it there as that user, with the system calls of Linux 4.18."""

import ctypes
import errno
import os
import signal
import struct
import sys

LAST_CALL = 334  # rseq, on x86-64
PR_SET_SECCOMP, SECCOMP_MODE_FILTER = 22, 2
LOAD_NUMBER, JUMP_IF_GREATER, RETURN = 0x20, 0x25, 0x06
FAIL, ALLOW = 0x50000 | errno.ENOSYS, 0x7FFF0000


def refuse_newer_calls():
    steps = (
        (LOAD_NUMBER, 0, 0, 0),
        (JUMP_IF_GREATER, 0, 1, LAST_CALL),
        (RETURN, 0, 0, FAIL),
        (RETURN, 0, 0, ALLOW),
    )
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    assert ctypes.CDLL(None).prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program, 0, 0) == 0


root, uid, *command = sys.argv[1:]
refuse_newer_calls()
os.chroot(root)
os.chdir("/home/user")
os.setgroups([])
os.setgid(int(uid))
os.setuid(int(uid))
for number in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(number, signal.SIG_DFL)
os.execv("/usr/bin/env", ["env", "-i", *command])
