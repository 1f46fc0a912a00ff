"""Which packages are patched, and a wrapper that the job does not notice and that cannot fail it.

Part of the start-up hook: see runtime/boot.py for why it imports so little.
"""

import sys

from ..errors import attempt, is_the_jobs, tolerate
from ..hints import Any, Callable, Mapping, Patch

# What a patch is for. All but the first are applied only where something asks for them.
RUNNING, WATCHING, STEPS, TUNING = "run", "watch", "steps", "auto"
REPORTING, LOADING = "check", "num-workers"

# The class of each package that a job may import, so that the hook need not load them all.
PACKAGES = {
    "_pytest": "schedulers.Xdist",
    "accelerate": "frameworks.Accelerate",
    "catboost": "boosting.CatBoost",
    "concurrent": "futures.Futures",
    "ctypes": "standard.Ctypes",
    "cv2": "resizable.OpenCV",
    "dask": "schedulers.Dask",
    "datasets": "frameworks.Datasets",
    "distributed": "schedulers.Dask",
    "gevent": "standard.Subprocess",
    "inspect": "standard.Inspect",
    "joblib": "joblib.Joblib",
    "lightgbm": "boosting.LightGBM",
    "lightning": "frameworks.Lightning",
    "lightning_fabric": "frameworks.Lightning",
    "loky": "futures.Loky",
    "multiprocess": "multiprocessing.Multiprocessing",
    "multiprocessing": "multiprocessing.Multiprocessing",
    "numba": "numba.Numba",
    "numexpr": "resizable.NumExpr",
    "numpy": "native.OpenBLAS",
    "onnxruntime": "onnxruntime.OnnxRuntime",
    "optuna": "schedulers.Optuna",
    "pyarrow": "resizable.Arrow",
    "pytorch_lightning": "frameworks.Lightning",
    "ray": "schedulers.Ray",
    "sklearn": "native.OpenMP",
    "subprocess": "standard.Subprocess",
    "threading": "patching.Threading",
    "torch": "torch.Torch",
    "xgboost": "boosting.XGBoost",
}
SINGLE_THREADED = ("unshare", "setns")  # calls that may fail in a process with a second thread
WITHOUT_SIGNATURE: "list[Any]" = []


def library_class(package: str) -> "Any":
    module, name = PACKAGES[package].split(".")
    return getattr(__import__(module, globals(), fromlist=[name], level=1), name)


def skipped_names(environ: "Mapping[str, str]") -> "set[str]":
    words = environ.get("CPUENV_SKIP", "").lower().replace(",", " ").replace("-", "_").split()
    return {word.partition(".")[0] for word in words}


def hidden_from_warnings(function: "Any") -> "Any":
    """A warning that is meant for the caller passes over frames with these words in their file."""
    name = "<cpuenv's wrapper, passed over like importlib._bootstrap>"
    function.__code__ = function.__code__.replace(co_filename=name)
    return function


def replace(owner: "Any", name: str, wrapper: "Any") -> None:
    """Put `wrapper` in the place of `owner.name`, and make it pass for that."""
    original = getattr(owner, name)
    for fact in "__module__", "__name__", "__qualname__", "__doc__":  # pickle goes by these
        setattr(wrapper, fact, getattr(original, fact))
    if isinstance(owner, type(sys)):  # `os.fork` is `posix.fork`
        wrapper.__module__ = owner.__name__
    vars(wrapper).update(getattr(original, "__dict__", {}), __wrapped__=original)
    setattr(owner, name, wrapper)
    WITHOUT_SIGNATURE.append(wrapper)
    if hasattr(inspect := sys.modules.get("inspect"), "signature"):
        add_signatures(inspect)


def add_signatures(inspect: "Any") -> None:
    """`getfullargspec` ignores __wrapped__. inspect is slow to load, so the job must do that."""
    while WITHOUT_SIGNATURE:
        with attempt(Exception):
            wrapper = WITHOUT_SIGNATURE.pop()
            wrapper.__signature__ = inspect.signature(wrapper.__wrapped__)


def around(owner: "Any", name: str) -> "Callable[[Callable[..., Patch | None]], None]":
    """Wrap `owner.name` in a function that takes the same arguments, and runs before it.

    If that is a generator, the original runs at its `yield`, which may give other arguments and
    keywords, and gets the result. A value that it returns replaces that. If it fails, the original
    runs all the same, and the job gets a warning unless that fails too.
    """
    original = getattr(owner, name)

    def stand_aside(error: Exception) -> None:
        with tolerate(Exception, f"the patch of {original.__qualname__} stands aside"):
            raise error

    def install(patch: "Callable[..., Patch | None]") -> None:
        def wrapper(*arguments: "Any", **keywords: "Any") -> "Any":
            running = failure = None
            try:
                if started := patch(*arguments, **keywords):
                    arguments, keywords = next(started) or (arguments, keywords)
                    running = started
            except StopIteration:
                pass
            except Exception as error:
                if is_the_jobs(error):
                    raise
                failure = error
            try:
                result = original(*arguments, **keywords)
            except BaseException:
                if running:
                    with tolerate(Exception):
                        running.close()
                raise
            try:
                if failure:
                    raise failure
                if running:
                    running.send(result)
            except StopIteration as end:
                return result if end.value is None else end.value
            except Exception as error:
                stand_aside(error)
            return result

        replace(owner, name, hidden_from_warnings(wrapper))

    return install


class Threading:
    """Has each thread give back what its arena of glibc's keeps.

    It stands in for a `Library`, whose module the hook cannot afford: many Pythons load
    `threading` as they start.
    """

    name, counts_the_mask, by_module = "threading", False, {"threading": ()}

    def __init__(self, runtime: object) -> None:
        pass

    def problems(self, package: str, purposes: "set[str]") -> "list[str]":
        return []

    def patch(self, name: str, module: "Any", purposes: "set[str]") -> None:
        def run(thread: object) -> "Patch":
            from ..system import heap

            if heap.keeps_freed_memory():
                arena = heap.anchor_this_thread()
                yield None
                heap.shrink_own_arena(arena)

        if RUNNING in purposes:
            with tolerate(Exception, "cannot patch this version of threading"):
                around(module.Thread, "_bootstrap_inner")(run)
