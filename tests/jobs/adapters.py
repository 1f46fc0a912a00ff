"""Apply every patch of one library, and use the library. Usage: PACKAGE.

It needs `cpuenv run` on 2 CPUs. It runs in old Pythons too, which need not have cpuenv.
"""

import glob
import importlib
import os
import re
import sys

RUNTIME = sys._cpuenv
PURPOSES = "run", "watch", "steps", "auto", "check", "num-workers"


def share(*_, **__):
    return os.environ["OMP_NUM_THREADS"]


def use_joblib():
    from joblib import Parallel, delayed

    for backend in "loky", "threading":
        assert Parallel(2, backend=backend)(delayed(share)() for _ in range(4)) == ["1"] * 4


def use_loky():
    import loky

    with loky.ProcessPoolExecutor(2) as pool:
        assert list(pool.map(share, range(4))) == ["1"] * 4


def use_distributed():
    from distributed import Client

    with Client(
        n_workers=2, threads_per_worker=1, dashboard_address=None, host="127.0.0.1"
    ) as client:
        assert client.submit(share).result() == "1"


def use_optuna():
    import optuna

    study = optuna.create_study()
    study.optimize(lambda trial: float(RUNTIME.budget), n_trials=2, n_jobs=2)
    assert study.best_value == 1


def use_numba():
    import numba

    assert numba.get_num_threads() == 2


def use_lightgbm():
    import lightgbm
    import numpy

    rows = numpy.arange(400.0)
    lightgbm.train({"verbose": -1}, lightgbm.Dataset(rows.reshape(-1, 1), rows), 3)
    assert RUNTIME.counter.steps == 3


def use_xgboost():
    import numpy
    import xgboost

    xgboost.train({}, xgboost.DMatrix(numpy.eye(40), numpy.arange(40.0)), 3)
    assert RUNTIME.counter.steps == 3


def use_catboost():
    import catboost

    model = catboost.CatBoostRegressor(iterations=2, verbose=False, allow_writing_files=False)
    assert len(model.fit([[1], [2], [3]], [1, 2, 3]).predict([[1]])) == 1


class Samples:
    def __len__(self):
        return 12

    def __getitem__(self, index):
        torch = sys.modules["torch"]
        return torch.tensor(
            [index, os.getpid() != int(os.environ["TRAINER"]), torch.get_num_threads()]
        )


def use_torch():
    import torch

    os.environ["TRAINER"] = str(os.getpid())
    takes_over = not torch.__version__.startswith("1.")
    for workers in 0, 1:
        rows = torch.cat(list(torch.utils.data.DataLoader(Samples(), 2, num_workers=workers)))
        assert rows[:, 0].tolist() == list(range(12))
        assert rows[:, 1:].eq(1).all() or not (workers or takes_over)


def check_attributes(name, module, library):
    """Those that only instances have must at least occur in the source beside the module's."""
    paths = glob.glob(os.path.join(os.path.dirname(module.__file__), "*.py"))
    source = ""
    for path in paths:
        with open(path, errors="replace") as file:
            source += file.read()
    for method in library.by_module[name]:
        for need in method.needs if library.is_due(name, method, PURPOSES) else ():
            assert need[0] != "." or re.search(rf"\b{need[1:]}\b", source), f"{name} has no {need}"


def main(package):
    RUNTIME.imports.enable(*PURPOSES)
    library = RUNTIME.library(package)
    importlib.import_module(package)
    assert RUNTIME.imports.problems() == [], RUNTIME.imports.problems()
    patched = [
        name
        for name, methods in library.by_module.items()
        if name.split(".")[0] == package and any(library.is_due(name, m, PURPOSES) for m in methods)
    ]
    for name in patched:
        check_attributes(name, importlib.import_module(name), library)
    globals().get(f"use_{package}", int)()
    assert RUNTIME.imports.problems() == [], RUNTIME.imports.problems()
    print(len(patched))


if __name__ == "__main__":
    main(sys.argv[1])
