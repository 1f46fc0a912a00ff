"""Jobs that could notice cpuenv. Usage: NAME [ARGUMENT]. Each prints the same as it does bare."""

import os
import signal
import sys


def threads_that_pin_themselves_and_fork():
    import threading

    strays = []

    def fork_often(cpu):
        os.sched_setaffinity(0, [cpu])
        for _ in range(100):
            if not (child := os.fork()):
                os._exit(os.sched_getaffinity(0) != {cpu})
            strays.append(os.waitpid(child, 0)[1] != 0)

    cpus = sorted(os.sched_getaffinity(0))[:2]
    threads = [threading.Thread(target=fork_often, args=[cpu]) for cpu in cpus]
    for action in "start", "join":
        [getattr(thread, action)() for thread in threads]
    print(len(strays), sum(strays))


def count_interruptions(kind, work):
    """Each alarm must end the loop. One that is swallowed leaves the loop running."""
    has_rung, caught = [], 0

    def ring(number, frame):
        has_rung.append(True)
        raise kind

    signal.signal(signal.SIGALRM, ring)
    for attempt in range(40):
        has_rung.clear()
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.002 + attempt / 10_000)
            while not has_rung:
                work()
        except kind:
            caught += 1
    print(caught)


def alarms_while_forking():
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for kind in KeyboardInterrupt, SystemExit, TimeoutError, ValueError:
        count_interruptions(kind, lambda: os.fork() or os._exit(0))


def an_alarm_as_an_import_frees_its_lock():
    """Python drops what a handler raises there. A bare fork imports nothing."""
    sent, caught = [], []

    def send_alarm(frame, event, argument):
        if frame.f_code.co_name == "cb" and not sent:
            sent.append(True)
            signal.raise_signal(signal.SIGALRM)

    signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        sys.setprofile(send_alarm)
        os.fork() or os._exit(0)
    except KeyboardInterrupt:
        caught.append(True)
    print(sent == caught)


def alarms_while_submitting():
    import contextlib
    from concurrent.futures import ProcessPoolExecutor

    pool = ProcessPoolExecutor(2)
    pool.submit(abs, 1).result()
    pool.shutdown(wait=False)  # an interrupted submit may leave its own locks held

    def submit():
        with contextlib.suppress(RuntimeError):
            pool.submit(abs, 1)

    for kind in TimeoutError, ValueError:
        count_interruptions(kind, submit)


def alarms_while_setting_variables():
    count_interruptions(ValueError, lambda: os.environ.update(OMP_NUM_THREADS="1"))


def deletes_its_thread_variables():
    for name in list(os.environ):
        if name.endswith("_NUM_THREADS"):
            del os.environ[name]
    import json

    print(json.dumps([name for name in os.environ if name.endswith("_NUM_THREADS")]))


def saves_and_restores_single_variables():
    before, saved = dict(os.environ), {}
    for name in "OMP_NUM_THREADS", "MKL_NUM_THREADS":
        saved[name], os.environ[name] = os.environ.get(name), "1"
    for name, value in saved.items():
        os.environ.pop(name) if value is None else os.environ.update({name: value})
    __import__("json")
    print(dict(os.environ) == before)


def waits_on_its_wakeup_descriptor():
    import select

    reading, writing = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(writing)
    print([select.select([reading], [], [], 0.01)[0] for _ in range(60) if sum(range(99_999))][-1])
    print(len(os.listdir("/proc/self/task")), signal.getsignal(signal.SIGURG))


def inspects_and_pickles_what_is_patched():
    import multiprocessing.pool
    import pickle
    import subprocess
    from concurrent.futures import Future, ProcessPoolExecutor

    inspect = __import__("inspect")
    for thing in (
        *(subprocess.Popen, ProcessPoolExecutor, ProcessPoolExecutor.submit, Future.result),
        *(multiprocessing.Process.start, multiprocessing.pool.Pool.apply_async),
        *(type(os.environ).__setitem__, os.fork, os.system),
    ):
        print(inspect.getfullargspec(thing), pickle.loads(pickle.dumps(thing)) is thing)
    print(pickle.loads(pickle.dumps(subprocess.__spec__)).name)


def mocks_open_and_forks():
    from unittest import mock

    __import__("ctypes").CDLL("libgomp.so.1")
    with mock.patch("builtins.open", mock.mock_open()) as mocked:
        if not os.fork():
            os._exit(mocked.call_count)
        print(os.wait()[1], mocked.call_count)


def gets_warnings_that_name_its_own_lines():
    import subprocess

    code = "import subprocess; subprocess.Popen(['true'], text=True, env={}).wait()"
    words = [sys.executable, "-X", "warn_default_encoding", "-c", code]
    print(subprocess.run(words, capture_output=True, encoding="utf-8").stderr)


def calls_a_pool_wrongly():
    import multiprocessing

    with multiprocessing.Pool(2) as pool:
        for call in pool.apply_async, lambda: pool.apply(3):
            try:
                call()
            except TypeError as error:
                print(error)


def count_children_that_fail(work):
    """Each is forked from a process that has the monitor."""
    __import__("ctypes").CDLL("libgomp.so.1")
    for _ in range(40):
        os.fork() or os._exit(work())
    print(sum(os.wait()[1] != 0 for _ in range(40)))


def children_that_wait_for_their_own_signal():
    def wait():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        os.kill(os.getpid(), signal.SIGTERM)
        return signal.sigwait([signal.SIGTERM]) != signal.SIGTERM

    count_children_that_fail(wait)


def children_that_need_a_single_thread():
    clone_thread = 0x10000  # to unshare it does nothing, but needs one thread, and no privilege
    count_children_that_fail(lambda: __import__("ctypes").CDLL(None).unshare(clone_thread))


def a_thread_that_forks_and_returns():
    import threading

    __import__("ctypes").CDLL("libgomp.so.1")
    thread = threading.Thread(target=lambda: os.fork() and print(os.wait()[1]))
    thread.start()
    thread.join()


def dumps_its_stacks():
    import threading
    import time

    __import__("ctypes").CDLL("libgomp.so.1")
    time.sleep(0.1)
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    print([(names[key], frame.f_code.co_name) for key, frame in sys._current_frames().items()])


if __name__ == "__main__":
    globals()[sys.argv[1]]()
