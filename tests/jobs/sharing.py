"""Pools of every kind. Each function returns what its workers' libraries report."""

import ctypes
import functools
import json
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

if os.environ.get("APPLY"):
    import cpuenv

    if __name__ == "__main__":
        cpuenv.apply(threads=int(os.environ["APPLY"]))


def gomp():
    return ctypes.CDLL("libgomp.so.1")


gomp()


def count(*_):
    return gomp().omp_get_max_threads()


def meet(folder, parties, *_):
    """Stay unfinished until all have started, however busy the machine is."""
    threads = count()
    open(os.path.join(folder, os.urandom(8).hex()), "w").close()
    while len(os.listdir(folder)) < parties:
        time.sleep(0.01)
    return threads


def meeting(parties):
    import tempfile

    return functools.partial(meet, tempfile.mkdtemp(dir="."), parties)


def phases(map_):
    """One task, two, a full pool of four, and one again."""
    return [sorted(map_(meeting(min(tasks, 4)), range(tasks))) for tasks in (1, 2, 4, 1)]


def pool(method):
    with multiprocessing.get_context(method).Pool(4) as workers:
        return phases(workers.map)


def imap():
    with multiprocessing.Pool(4) as workers:
        return phases(lambda task, items: workers.imap_unordered(task, iter(items)))


def multiprocess():
    with __import__("multiprocess").Pool(4) as workers:
        return phases(workers.map)


def executor(method):
    with ProcessPoolExecutor(4, multiprocessing.get_context(method)) as workers:
        return phases(workers.map)


def joblib(backend):
    from joblib import Parallel, delayed

    return phases(lambda task, items: Parallel(4, backend)(delayed(task)(n) for n in items))


def optuna():
    import optuna

    def map_(task, items):
        study = optuna.create_study()
        study.optimize(task, n_trials=len(items), n_jobs=4)
        return [int(trial.value) for trial in study.trials]

    return phases(map_)


def submitted():
    """A task that is submitted while others run divides the budget with them."""
    seen = []
    with ProcessPoolExecutor(4) as executors, multiprocessing.Pool(4) as workers:
        for submit, result in (executors.submit, "result"), (workers.apply_async, "get"):
            task, handles = meeting(4), []
            for started in range(4):
                handles.append(submit(task))
                while len(os.listdir(task.args[0])) <= started:
                    time.sleep(0.01)
            seen.append([getattr(handle, result)() for handle in handles])
    return seen


def timed_by_the_program():
    """A lone task, after calls that let the program see when tasks end, or that do not."""
    from concurrent.futures import as_completed, wait

    seen = []
    for look in (
        wait,
        lambda futures: wait(futures, return_when="FIRST_COMPLETED"),
        lambda futures: list(as_completed(futures)),
        lambda futures: futures[0].add_done_callback(id),
        lambda futures: futures[0].done(),
    ):
        with ProcessPoolExecutor(4) as workers:
            look(futures := [workers.submit(count) for _ in range(2)])
            [future.result() for future in futures]
            seen.append(workers.submit(count).result())
    with multiprocessing.Pool(4) as workers, ThreadPoolExecutor(1) as other:
        seen += other.submit(workers.apply, count).result(), workers.apply(count)
        seen.append(workers.apply_async(count, callback=id).get())
    return seen


def inner(task, _):
    task()
    with ProcessPoolExecutor(2) as workers:
        return list(workers.map(meeting(2), range(2)))


def nested(method):
    with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as workers:
        return list(workers.map(functools.partial(inner, meeting(2)), range(2)))


def dask_threads():
    """Tasks that overlap in every order. One thread's share must not pass for the job's choice."""
    from distributed import Client, LocalCluster

    def task(number):
        time.sleep(number % 3 / 1000)
        return count()

    local = {"host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp", "processes": False}
    with LocalCluster(n_workers=1, threads_per_worker=2, **local) as cluster, Client(cluster) as to:
        return sorted(set(to.gather(to.map(task, range(500)))))


def teams_in_turn():
    """Two threads start and end teams of their own, so that one starts as the other ends."""
    from joblib import Parallel, delayed

    def search(_):
        return max(max(Parallel(2, "threading")(map(delayed(count), "ab"))) for _ in range(150))

    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(2) as workers:
        return list(workers.map(search, range(2)))


def threads_in_processes():
    from joblib import Parallel, delayed

    def threaded(outer):
        outer()
        task = meeting(2)
        return Parallel(2, "threading")(delayed(task)() for _ in range(2))

    outer = meeting(2)
    return Parallel(2)(delayed(threaded)(outer) for _ in range(2))


def set_three():
    gomp().omp_set_num_threads(3)


def assign_three():
    os.environ["OMP_NUM_THREADS"] = "3"


def variable(*_):
    return int(os.environ["OMP_NUM_THREADS"])


def apply_three():
    __import__("cpuenv").apply(threads=3)


def chosen(initializer):
    with multiprocessing.Pool(4, globals()[initializer]) as workers:
        probe = variable if initializer == "assign_three" else count
        return sorted({*workers.map(probe, range(8)), workers.apply(probe)})


def other_threads():
    with ThreadPoolExecutor(4) as workers:
        return sorted(set(workers.map(count, range(8))))


def team_then_count(*_):
    gomp().GOMP_parallel(ctypes.CDLL(None).getpid, None, 0, 0)
    return count()


def after_a_team():
    team_then_count()
    with multiprocessing.get_context("fork").Pool(4) as workers:
        return [workers.map(team_then_count, range(4)), workers.apply(team_then_count)]


def place(rank, folder):
    seen = {"cpus": sorted(os.sched_getaffinity(0)), "threads": count()}
    if torch := sys.modules.get("torch"):
        assert torch.get_num_threads() == count()
    import cpuenv

    assert cpuenv.plan().threads == count(), "apply() would divide again"
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as workers:
        seen["pool"] = list(workers.map(meeting(2), range(2)))
    with open(f"{folder}/rank{rank}", "w") as file:
        json.dump(seen, file)


def ranks(method):
    import torch.multiprocessing

    torch.multiprocessing.start_processes(place, ["."], nprocs=2, start_method=method)
    return [json.loads(open(f"rank{rank}").read()) for rank in range(2)]


class Counts:
    def __len__(self):
        return 3

    def __getitem__(self, _):
        return sys.modules["torch"].get_num_threads(), __import__("numexpr").get_num_threads()


def loader(method):
    import numexpr  # noqa: F401
    import torch

    workers = {"num_workers": 3, "multiprocessing_context": method}
    return list(torch.utils.data.DataLoader(Counts(), batch_size=None, **workers))


if __name__ == "__main__":
    result = globals()[sys.argv[1]](*sys.argv[2:])
    print(json.dumps({"seen": result, "after": [count(), variable()]}))
