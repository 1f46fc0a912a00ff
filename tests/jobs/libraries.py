"""Frameworks that start workers or count CPUs for themselves. Each prints what it really runs."""

import json
import os
import sys
import threading
import time

import numpy

DATA = numpy.random.default_rng(0).normal(size=(20_000, 20))


def pools(*_):
    import sklearn.cluster  # noqa: F401 (it brings libgomp)
    import threadpoolctl

    return sorted({pool["num_threads"] for pool in threadpoolctl.threadpool_info()})


def ticks():
    threads = {}
    for tid in os.listdir("/proc/self/task"):
        try:
            with open(f"/proc/self/task/{tid}/schedstat") as file:
                threads[tid] = int(file.read().split()[0])
        except (FileNotFoundError, ProcessLookupError):
            continue
    return threads


def working_threads(work):
    """Count the threads that did a fair part of the work."""
    before, last, done = ticks(), {}, threading.Event()

    def look():
        while not done.wait(0.01):
            last.update(ticks())
        del last[str(threading.get_native_id())]

    (looker := threading.Thread(target=look)).start()
    work()
    done.set()
    looker.join()
    used = [value - before.get(tid, 0) for tid, value in last.items()]
    return sum(value > max(used) / 8 for value in used)


def dask(workers, threads, kind="processes", setting=None):
    import dask
    from distributed import Client, LocalCluster

    pools()
    if setting:
        dask.config.set({"distributed.nanny.pre-spawn-environ.OMP_NUM_THREADS": int(setting)})
    shape = {"n_workers": int(workers), "threads_per_worker": int(threads)}
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "processes": kind == "processes",
        "protocol": "tcp",
    }
    with LocalCluster(**shape, **local) as cluster, Client(cluster) as client:
        return [
            sorted({n for seen in client.gather(client.map(pools, range(4))) for n in seen}),
            pools(),
        ]


def optuna():
    import optuna

    pools()
    study = optuna.create_study()
    study.optimize(lambda _: lightgbm(), n_trials=4, n_jobs=2)
    return [[trial.value for trial in study.trials], pools()]


def datasets():
    from datasets import Dataset

    mapped = Dataset.from_dict({"x": range(4)}).map(lambda row: {"x": pools()}, num_proc=2)
    return list(mapped["x"])


def lightgbm(n_jobs=None):
    from lightgbm import LGBMRegressor

    model = LGBMRegressor(n_estimators=2, verbose=-1, n_jobs=n_jobs and int(n_jobs))
    return model.fit(DATA, DATA[:, 0]).booster_.params["num_threads"]


def xgboost():
    from xgboost import XGBRegressor

    return working_threads(
        lambda: XGBRegressor(n_estimators=150).fit(DATA, DATA[:, 0] * DATA[:, 1])
    )


def catboost(thread_count=None):
    from catboost import CatBoostRegressor

    given = {"thread_count": int(thread_count)} if thread_count else {}
    model = CatBoostRegressor(iterations=10, verbose=0, allow_writing_files=False, **given)
    # Short parallel parts would end before a busy machine runs the second thread.
    wide = numpy.random.default_rng(0).normal(size=(20_000, 300))
    threads = working_threads(lambda: model.fit(wide, wide[:, 0]))
    assert len(model.predict(wide)) == len(wide)
    assert ("thread_count" in model.get_params()) == bool(given)
    return threads


def onnxruntime():
    import onnxruntime
    from onnx import TensorProto, helper

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [500, 500]) for name in "xy")
    graph = helper.make_graph([helper.make_node("MatMul", ["x", "x"], ["y"])], "g", [x], [y])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(model.SerializeToString())
    inputs = {"x": numpy.ones((500, 500), "f")}
    threads = working_threads(lambda: [session.run(None, inputs) for _ in range(200)])
    return [threads, sorted({cpu for tid in ticks() for cpu in os.sched_getaffinity(int(tid))})]


def frames():
    import polars
    import pyarrow

    return [polars.thread_pool_size(), pyarrow.cpu_count()]


def tensorflow():
    import tensorflow

    x = tensorflow.ones((1000, 1000))
    (x @ x).numpy()
    return working_threads(lambda: [(x @ x).numpy() for _ in range(50)])


def jax():
    import jax.numpy

    x = jax.numpy.ones((1000, 1000))
    (x @ x).block_until_ready()
    return working_threads(lambda: [(x @ x).block_until_ready() for _ in range(50)])


def resized(_=None):
    import cv2

    cv2.resize(numpy.ones((1500, 1500), "f"), (2500, 2500))
    return cv2.getNumThreads()


class Images:
    def __getitem__(self, index):
        return [resized(), *pools()]


def opencv():
    """The parent has used OpenCV's pool, which a forked worker cannot shrink."""
    import multiprocessing

    import torch

    before = resized()
    time.sleep(0.2)
    loader = torch.utils.data.DataLoader(
        Images(), None, sampler=range(2), num_workers=2, timeout=90
    )
    with multiprocessing.Pool(2) as pool:
        return [before, list(loader), pool.map(resized, range(4))]


def ray():
    import ray

    ray.init(num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
    tasks = (ray.remote(num_cpus=cpus)(pools).remote() for cpus in (1, 2, 0.5, 2))
    return [ray.get(task) for task in tasks]


def trainer():
    import torch
    from transformers import Trainer, TrainingArguments

    class Model(torch.nn.Linear):
        def forward(self, x):
            return {"loss": super().forward(x).square().mean()}

    arguments = TrainingArguments(
        "out", use_cpu=True, report_to=[], save_strategy="no", disable_tqdm=True,
        num_train_epochs=int(os.environ.get("EPOCHS", 1)), per_device_train_batch_size=128,
    )  # fmt: skip
    rows = [{"x": row} for row in torch.randn(2048, 1024)]
    Trainer(Model(1024, 2048), arguments, train_dataset=rows).train()
    return [torch.get_num_threads(), sorted(os.sched_getaffinity(0))]


if __name__ == "__main__":
    os.write(1, json.dumps({"seen": globals()[sys.argv[1]](*sys.argv[2:])}).encode() + b"\n")
