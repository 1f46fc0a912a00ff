"""Jobs with one planted fault each. Usage: NAME [ARGUMENT]. Each prints `ready`, then works.

Every second, each process that counts steps prints its rate.
"""

import ctypes
import os
import socket
import sys
import time


def repeat(step):
    step()
    os.write(1, b"ready\n")
    while True:
        started, steps = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - started) < 1:
            step()
            steps += 1
        os.write(1, b"rate %f\n" % (steps / elapsed))


def matmul(size="256"):
    import numpy

    matrix, result = numpy.ones((2, int(size), int(size)))
    repeat(lambda: numpy.matmul(matrix, matrix, out=result))


def crowd():
    """Four processes, each with a pool for the whole machine, unless a launcher ranks them."""
    for rank in range(4):
        if os.fork() == 0:
            env = os.environ | {"LOCAL_RANK": str(rank), "LOCAL_WORLD_SIZE": "4"}
            os.execve(sys.executable, [sys.executable, __file__, "matmul"], env)
    os.wait()


def spinners(count="2"):
    for _ in range(int(count) - 1):
        if os.fork() == 0:
            break
    repeat(lambda: sum(range(10_000)))


def serial():
    spinners(1)


def faults():
    repeat(lambda: [bytearray(4_000_000) for _ in range(30)])


def two_runtimes():
    libraries = [ctypes.CDLL(name) for name in ("libgomp.so.1", "libomp.so.5")]
    repeat(lambda: [library.omp_get_max_threads() for library in libraries])


def checkpoints(path):
    data = os.urandom(8 << 20)

    def save():
        with open(path, "wb") as file:
            file.write(data)
            os.fsync(file.fileno())

    repeat(save)


def reading(path):
    buffer = bytearray(1 << 20)
    with open(path, "wb") as file:
        file.write(bytes(32 << 20))

    def read():
        with open(path, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass

    repeat(read)


def loader(workers="1"):
    import torch

    class Slow(torch.utils.data.IterableDataset):
        def __iter__(self):
            while True:
                yield sum(range(1_000_000))

    batches = iter(torch.utils.data.DataLoader(Slow(), num_workers=int(workers)))
    repeat(lambda: next(batches) + 1)


def remote():
    os.sched_setaffinity(0, [1])
    memory = bytearray(b"x") * (64 << 20)
    os.sched_setaffinity(0, [12])
    repeat(lambda: memory.count(b"y", 0, 1 << 20))


def packets():
    """Loopback traffic is handled as interrupts on the sender's CPU."""
    os.sched_setaffinity(0, [0])
    receiver, sender = (socket.socket(type=socket.SOCK_DGRAM) for _ in range(2))
    receiver.bind(("127.0.0.1", 0))
    sender.connect(receiver.getsockname())
    repeat(lambda: [(sender.send(b"x"), receiver.recv(1)) for _ in range(100)])


def sleepers(count):
    import threading

    for _ in range(int(count)):
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    serial()


globals()[sys.argv[1]](*sys.argv[2:])
