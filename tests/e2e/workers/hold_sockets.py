"""A rank with many sockets and children: hold_sockets.py CONNECTIONS TO CHILDREN [KEY]

TO is "store" or "itself". With KEY, rank 0 then waits in the store barrier of that name. It speaks
the store's protocol itself, since PyTorch takes too long to import so many times.
"""

import os
import resource
import socket
import struct
import sys
import time

STORE = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
VALIDATE, PING, BARRIER = struct.pack("=BI", 0, 0x3C85F7CE), struct.pack("=BI", 13, 1), 18
count, to, children, *keys = sys.argv[1:]
resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)


def client():
    store = socket.create_connection(STORE)
    store.sendall(VALIDATE + PING)
    assert store.recv(4)
    return store


if to == "store":
    held = [client() for _ in range(int(count))]
else:
    listener = socket.create_server(("127.0.0.1", 0))
    address = listener.getsockname()
    held = [(socket.create_connection(address), listener.accept()) for _ in range(int(count) // 2)]

for _ in range(int(children)):
    if os.fork() == 0:
        time.sleep(600)
        os._exit(0)

if keys and os.environ["RANK"] == "0":
    key, waiter = keys[0].encode(), client()
    waiter.sendall(struct.pack(f"=BQ{len(key)}sq", BARRIER, len(key), key, 2))
os.write(1, b"holding\n")
time.sleep(600)
