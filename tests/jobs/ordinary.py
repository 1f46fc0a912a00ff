"""Things that training scripts do. Usage: NAME. What each prints may not depend on cpuenv."""

import contextlib
import io
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

if os.environ.get("APPLY"):
    import cpuenv

    cpuenv.apply()


def untouched_zeros():
    import numpy

    print(numpy.zeros(4 << 30, "uint8").size)


def buffer_under_a_cap():
    resource.setrlimit(resource.RLIMIT_AS, (800_000 << 10,) * 2)
    buffer = io.BytesIO()
    print(sum(buffer.write(b"x" * 1_000_000) for _ in range(500)))


def growing_list():
    items = []
    for _ in range(45_000):
        items.extend([None] * 1000)
    print(len(items))


def saved_tensors():
    import torch

    buffer = io.BytesIO()
    torch.save([torch.ones(5_000_000) for _ in range(20)], buffer)
    print(buffer.tell())


def _run_plugin(source, mode=os.RTLD_LOCAL):
    import ctypes

    words = "gcc -fno-builtin -shared -fPIC -x c - -o plugin.so"
    subprocess.run(words.split(), input=source, text=True, check=True)
    plugin = ctypes.CDLL("./plugin.so", mode)
    os.remove("plugin.so")
    return plugin.f()


def deeply_bound_plugin():
    source = '#include <stdlib.h>\n#include <string.h>\nint f() { free(strdup("x")); return 7; }'
    print(_run_plugin(source, os.RTLD_DEEPBIND))


def library_reads_freed_blocks():
    """As pyarrow 11 does at exit. glibc leaves all but the first 16 bytes of a small one intact."""
    source = """#include <stdlib.h>
    int f() {
        long *blocks[2000];
        int intact = 1;
        for (int i = 0; i < 2000; i++) (blocks[i] = malloc(56))[2] = 7;
        for (int i = 1500; i >= 0; i--) free(blocks[i]);
        for (int i = 1500; i >= 0; i--) intact &= blocks[i][2] == 7;
        return intact;
    }"""
    print(_run_plugin(source))


def hogwild():
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    import torch

    layer = torch.nn.Linear(512, 512).share_memory()

    def step():
        print(layer(torch.ones(512, 512)).exp().shape, flush=True)

    step()
    for _ in range(2):
        (worker := multiprocessing.get_context("fork").Process(target=step)).start()
        worker.join()


def checkpoint_on_a_signal():
    """A scheduler warns the process that it started. The loader's workers must not save too."""
    import torch

    step = 0
    signal.signal(signal.SIGUSR1, lambda *_: print("saved", step, file=checkpoint, flush=True))
    with open("checkpoint", "a") as checkpoint:
        for step, _ in enumerate(torch.utils.data.DataLoader(range(9), num_workers=2)):
            if step == 5:
                os.kill(int(os.environ["STARTED"]), signal.SIGUSR1)
                while not os.path.getsize("checkpoint"):
                    time.sleep(0.01)


def seeded_training():
    """Its sums are long enough to be split among threads, so another count gives other bits."""
    import torch

    torch.manual_seed(0)
    model, rows = torch.nn.Linear(200_000, 1), torch.rand(16, 200_000) / 1000
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for batch in torch.utils.data.DataLoader(rows, 4, shuffle=True, num_workers=2):
        (model(batch).square().mean() + model.weight.sum() ** 2 / 1e6).backward()
        optimizer.step()
    Path("weights").write_bytes(model.weight.detach().numpy().tobytes())


def background_upload():
    subprocess.Popen("nohup sh -c 'sleep 0.5; echo done >uploaded' 2>&1", shell=True)


def restarts_itself():
    if "RESTARTED" not in os.environ:
        os.execve(sys.executable, [sys.executable, *sys.argv], {**os.environ, "RESTARTED": "1"})
    print("restarted")


def child_with_a_clean_environment():
    print(subprocess.check_output(["/usr/bin/env"], env={"A": "b"}))
    print(subprocess.check_output([b"/usr/bin/env"], env={b"A": b"b"}))


def saves_and_restores_its_environment():
    import copy
    import pickle
    from unittest import mock

    before = dict(os.environ)
    with mock.patch.dict(os.environ, OMP_NUM_THREADS="1"):
        print(pickle.loads(pickle.dumps(dict(copy.copy(os.environ))))["OMP_NUM_THREADS"])
    with mock.patch.dict(os.environ, clear=True):
        print(dict(os.environ))
    print(dict(os.environ) == before)


def pins_itself():
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    import numpy  # noqa: F401
    import threadpoolctl

    print([pool["num_threads"] for pool in threadpoolctl.threadpool_info()])


def becomes_a_daemon():
    if not os.fork():
        os.setsid()
        if not os.fork():
            time.sleep(0.3)
            Path("daemon").write_text("ran")
        os._exit(0)


def reads_its_input_and_fails():
    print(sys.stdin.read().upper())
    sys.exit(3)


def waits_for_all_its_children():
    with subprocess.Popen("exit 4", shell=True), contextlib.suppress(ChildProcessError):
        while True:
            print(os.wait()[1])


def inspects_the_standard_library():
    import concurrent.futures
    import inspect
    import pickle

    import cloudpickle

    for thing in subprocess.Popen, multiprocessing.Process, concurrent.futures.ProcessPoolExecutor:
        print(inspect.signature(thing), pickle.loads(cloudpickle.dumps(thing)) is thing)
    print(os.cpu_count(), [entry for entry in sys.path if "hook" in entry])


def a_pool_with_an_error_and_a_timeout():
    with multiprocessing.Pool(2, maxtasksperchild=1) as pool:
        seen = [pool.map(abs, range(-5, 0)), list(pool.imap(abs, iter([-1, -2])))]
        for task in pool.apply_async(int, ["x"]), pool.apply_async(time.sleep, [60]):
            try:
                task.get(2)
            except (ValueError, multiprocessing.TimeoutError) as error:
                seen.append(type(error).__name__)
    print(seen)  # only now: a worker that is forked beside a print would repeat it


def drops_privileges():
    if os.getuid() == 0:
        os.setuid(65534)
    if not os.fork():
        os.environ["OMP_NUM_THREADS"] = "1"
        os._exit(5)
    print(os.wait()[1])


if __name__ == "__main__":
    globals()[sys.argv[1]]()
