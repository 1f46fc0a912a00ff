"""Jobs whose OpenMP team shares its CPUs. Usage: NAME [START_METHOD]. Needs only libgomp."""

import contextlib
import ctypes
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import warnings

if os.environ.get("GEVENT"):
    __import__("gevent.monkey").monkey.patch_all()
if os.environ.get("APPLY"):
    __import__("cpuenv").apply()

GOMP, LIBC = ctypes.CDLL("libgomp.so.1"), ctypes.CDLL(None)


def work():
    for _ in range(5):
        GOMP.GOMP_parallel(LIBC.getpid, None, 0, 0)


def spins():
    return [spin.word.value > 100_000 for spin in sys._cpuenv.monitor.spins.values()]


def work_until(condition, seconds=100):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        work()
    return condition()


@contextlib.contextmanager
def neighbours():
    count = len(os.sched_getaffinity(0))
    busy = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(count)]
    try:
        yield
    finally:
        for each in busy:
            each.kill()
            each.wait()


def threads():
    return len(os.listdir("/proc/self/task"))


def sleeps():
    with neighbours():
        print(work_until(lambda: not any(spins())), len(spins()), GOMP.omp_get_max_threads())


def every_copy():
    import sklearn.cluster  # noqa: F401

    sleeps()


def in_a_child(method):
    child = multiprocessing.get_context(method).Process(target=sleeps)
    child.start()
    child.join()


def comes_and_goes():
    states = []
    work_until(lambda: states.append(all(spins())), 8)
    was_alone = sum(states) > len(states) / 2
    sleeps()
    print(was_alone, work_until(lambda: all(spins())))


def for_a_while(seconds="3"):
    with neighbours():
        work_until(lambda: False, float(seconds))


def as_if_for_an_hour():
    """In this process and two children."""
    if sys.argv[2:]:
        sys.modules["_cpuenv.runtime.crowd_notice"].SHORTEST_LIFE = 1
        work_until(lambda: sys._cpuenv.monitor.crowding.seconds > 4)
    else:
        with neighbours():
            for child in [subprocess.Popen([sys.executable, *sys.argv, "child"]) for _ in "12"]:
                child.wait()


def forks_and_exits():
    """Switch at every look, and fork or exit meanwhile."""
    warnings.simplefilter("error")
    monitor, before = sys._cpuenv.monitor, threads()
    monitor.look = lambda: monitor.let_spin(not all(spins()))
    for count in range(1000):
        if not (child := os.fork()):
            time.sleep(count % 3 / 1000)
            (sys.exit if count % 5 == 0 else os._exit)(0)
        assert os.waitpid(child, 0)[1] == 0
    print(work_until(lambda: True), threads() - before)


def unnoticed():
    time.sleep(0.3)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    os.kill(os.getpid(), signal.SIGTERM)
    print(signal.sigwait([signal.SIGTERM]), threading.active_count(), threads())


if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    globals()[name](*[word for word in arguments if word != "child"])
