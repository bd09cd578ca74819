"""Does the same to the launcher's store and to PyTorch's own, and insists on the same answers."""

import os
import random
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import torch.distributed as dist

BRIEFLY = timedelta(milliseconds=5)
IS_RECENT = hasattr(dist.TCPStore, "barrier")  # PyTorch 2.3 has no barrier, queue or PING.
HELLO = struct.pack("=BI", 0, 0x3C85F7CE)


def connect(port):
    return dist.TCPStore("127.0.0.1", port, timeout=timedelta(seconds=60))


def outcome(call, *arguments):
    try:
        return call(*arguments)
    except dist.DistError as error:
        return type(error)


def random_calls(port):
    store, dice, answers = connect(port), random.Random(2), []
    keys = ["a", "b", "c", "", "größe/0", "k" * 8000]
    values = [b"", b"0", b"7", b"-3", b"12 monkeys", bytes(range(256)), b"x" * 300_000]

    def get(key):
        return store.get(key) if store.check([key]) else None

    for _ in range(3000):
        key, other = dice.choice(keys), dice.choice(keys)
        value, second = dice.choice(values), dice.choice(values)
        calls = [
            (store.set, key, value),
            (get, key),
            (store.compare_set, key, value, second),
            (store.add, "n" + key[:9], dice.randint(-(2**40), 2**40)),
            (get, "n" + key[:9]),
            (store.append, key, value[:300]),
            (store.check, [key, other, "q"]),
            (store.delete_key, key),
            (store.multi_set, [key, other], [value, second]),
            (store.num_keys,),
        ]
        if IS_RECENT:
            calls += [
                (lambda: sorted(store.list_keys()),),
                (store.queue_push, "q", value),
                (store.queue_pop, "q", False),
                (store.queue_len, "q"),
                (store.barrier, "alone", 1),
            ]
        answers.append(outcome(*dice.choice(calls)))
    store.multi_set(keys, values[:6])
    store.set("count", "12 monkeys")
    store.set("largest", b"y" * (8 << 20))
    return [
        *answers,
        store.multi_get(keys),
        store.add("count", 1),
        store.multi_get(["largest"] * 3),
    ]


def time_outs(port):
    store = connect(port)
    answers = [outcome(store.wait, ["never"], BRIEFLY)]
    if IS_RECENT:
        answers += [outcome(store.barrier, "two", 2, BRIEFLY), store.get("two")]
    store.set("never", "late")
    return [*answers, store.wait(["never"])]


def wake_ups(port):
    store = connect(port)
    with ThreadPoolExecutor(9) as pool:
        both = pool.submit(connect(port).wait, ["left", "right"])
        counter = pool.submit(connect(port).get, "added")
        barriers = [pool.submit(connect(port).barrier, "four", 4) for _ in range(3)]
        pops = [pool.submit(connect(port).queue_pop, "work") for _ in range(2)]
        store.set("left", "")
        time.sleep(0.3)
        early = [future.done() for future in (both, counter, *barriers, *pops)]
        store.append("right", "r")
        store.add("added", 5)
        store.barrier("four", 4)
        store.queue_push("work", "first")
        while not any(pop.done() for pop in pops):
            time.sleep(0.01)
        store.queue_push("work", "second")
    results = [future.result() for future in (both, counter, *barriers)]
    return [early, results, sorted(pop.result() for pop in pops)]


def string(data):
    return struct.pack("=Q", len(data)) + data


def exchange(port, request, piece):
    """The reply to some bytes and a last PING, or None if the server hangs up."""
    end, reply = struct.pack("=I", 0x600DF00D), b""
    request += b"\x0d" + end
    with socket.create_connection(("127.0.0.1", port), timeout=60) as line:
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            for at in range(0, len(request), piece):
                line.sendall(request[at : at + piece])
            while not reply.endswith(end):
                if not (more := line.recv(1 << 16)):
                    return None
                reply += more
        except ConnectionError:
            return None
    return reply


def raw_bytes(port, piece=1 << 20):
    put, get = b"\x01" + string(b"raw") + string(b"value"), b"\x03" + string(b"raw")
    wait_and_cancel = b"\x06" + struct.pack("=Q", 1) + string(b"absent") + b"\x0c"
    good = HELLO + put + get + b"\x03" + string(b"absent") + wait_and_cancel
    return [exchange(port, good, piece)]


def hangs_up_on_nonsense(port):
    """Not compared, since PyTorch's server goes silent on some of these."""
    get = b"\x03" + string(b"raw")
    bad = [
        get,
        struct.pack("=BI", 0, 1) + get,
        HELLO + b"\x63",
        HELLO + b"\x03" + string(b"k" * 8193),
        HELLO + b"\x01" + string(b"k") + struct.pack("=Q", (8 << 20) + 1),
        HELLO + b"\x05" + struct.pack("=Q", 1 << 40),
    ]
    answers = [exchange(port, request, 1 << 20) for request in bad]
    assert answers == [None] * len(bad), answers


hangs_up_on_nonsense(int(os.environ["MASTER_PORT"]))
reference = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
for check in (random_calls, time_outs, *[wake_ups, raw_bytes] * IS_RECENT):
    ours, theirs = check(int(os.environ["MASTER_PORT"])), check(reference.port)
    for step, (our, their) in enumerate(zip(ours, theirs, strict=True)):
        assert our == their, f"{check.__name__}, step {step}: {our!r:.200} is not {their!r:.200}"
    print(f"{check.__name__}: {len(ours)} equal")
if IS_RECENT:
    assert raw_bytes(int(os.environ["MASTER_PORT"]), piece=1) == raw_bytes(reference.port)
