"""One entry a library. An entry that needs code names it as `adapter.function`, in this folder.

The start-up hook loads this module, so it imports nothing.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Library:
    module = ""  # by which a job imports it
    pool: "tuple[str, ...] | str" = ()  # its getter, setter and ceiling, or a function for a Pool
    native: "tuple[str, ...]" = ()  # how its file's name starts; then `pool` names C functions
    uses_openmp = False
    is_per_thread = False  # each thread that calls it has a count of its own
    patches: "dict[str, str]" = {}  # noqa: RUF012 (by the module that must have loaded first)
    workers: "dict[str, str]" = {}  # noqa: RUF012 (what gives a Process its role, by its target)
    # Its variables, by when a plan sets them:
    always: "tuple[str, ...]" = ()
    by_mask: "tuple[str, ...]" = ()  # it ignores OpenMP's count, and would count the mask
    by_host: "tuple[str, ...]" = ()  # it would ignore the mask too
    unpinned: "tuple[str, ...]" = ()  # on systems where cpuenv cannot pin
    outranking: "tuple[str, ...]" = ()  # needless, but an inherited one must be rewritten
    overriding: "tuple[str, ...]" = ()  # not a plain count, so an inherited one is removed

    def __init__(self, name: str, **facts: object) -> None:
        vars(self).update(facts, name=name)
        self.name = name

    def function(self, path: str) -> "Any":
        adapter, name = path.split(".")
        return getattr(__import__(adapter, globals(), fromlist=[name], level=1), name)


# Pools are set in this order. numba's start resets OpenMP, so it goes first.
LIBRARIES = (
    Library(
        "numba",
        module="numba",
        pool="numba.pool",
        by_mask=("NUMBA_NUM_THREADS",),
        patches={"numba.np.ufunc.parallel": "numba.start_at_the_share"},
    ),
    Library(
        "openmp",
        native=("libgomp", "libiomp", "libomp"),
        pool=("omp_get_max_threads", "omp_set_num_threads"),
        uses_openmp=True,
        is_per_thread=True,
        always=("OMP_NUM_THREADS",),
    ),
    Library(
        "mkl",
        native=("libmkl_rt",),
        pool=("MKL_Get_Max_Threads", "MKL_Set_Num_Threads"),
        uses_openmp=True,
        always=("MKL_NUM_THREADS",),
        overriding=("MKL_DOMAIN_NUM_THREADS",),
    ),
    Library(
        "openblas",
        native=("libopenblas", "libscipy_openblas"),
        pool=("openblas_get_num_threads", "openblas_set_num_threads"),
        outranking=("OPENBLAS_NUM_THREADS", "OPENBLAS_DEFAULT_NUM_THREADS", "GOTO_NUM_THREADS"),
    ),
    Library(
        "blis",
        native=("libblis",),
        pool=("bli_thread_get_num_threads", "bli_thread_set_num_threads"),
        outranking=("BLIS_NUM_THREADS",),
        overriding=("BLIS_JC_NT", "BLIS_PC_NT", "BLIS_IC_NT", "BLIS_JR_NT", "BLIS_IR_NT"),
    ),
    Library(
        "flexiblas",
        native=("libflexiblas.",),
        pool=("flexiblas_get_num_threads", "flexiblas_set_num_threads"),
    ),
    Library("accelerate framework", unpinned=("VECLIB_MAXIMUM_THREADS",)),
    Library(
        "numexpr",
        module="numexpr",
        pool=("get_num_threads", "set_num_threads", "MAX_THREADS"),
        outranking=("NUMEXPR_NUM_THREADS",),
    ),
    Library("opencv", module="cv2", pool="opencv.pool", by_mask=("OPENCV_FOR_THREADS_NUM",)),
    Library("arrow", module="pyarrow", pool=("cpu_count", "set_cpu_count")),
    # The inter-op pool is left alone: it can be set only once, so the user's own call would raise.
    Library(
        "torch",
        module="torch",
        pool=("get_num_threads", "set_num_threads"),
        uses_openmp=True,
        is_per_thread=True,
        patches={"torch._inductor.config": "torch.limit_compile_workers"},
        workers={
            "torch.utils.data._utils.worker._worker_loop": "torch.loader_role",
            "torch.multiprocessing.spawn._wrap": "torch.rank_role",
        },
    ),
    Library("tokenizers", module="tokenizers", by_mask=("RAYON_NUM_THREADS",)),
    Library("polars", module="polars", by_mask=("POLARS_MAX_THREADS",)),
    Library("tensorflow", module="tensorflow", by_mask=("TF_NUM_INTRAOP_THREADS",)),
    Library("jax", module="jax", by_mask=("PJRT_NPROC",)),
    # Without a count, it pins its workers itself, outside the mask.
    Library(
        "onnxruntime",
        module="onnxruntime",
        by_host=("ORT_INTRA_OP_NUM_THREADS",),
        patches={
            "onnxruntime.capi.onnxruntime_inference_collection": "onnxruntime.default_to_the_plan"
        },
    ),
    Library("lightgbm", patches={"lightgbm.sklearn": "lightgbm.default_to_the_plan"}),
    Library("catboost", patches={"catboost.core": "catboost.default_to_the_plan"}),
    Library("subprocess", patches={"subprocess": "subprocess.follow_childs_choices"}),
    Library("accelerate", patches={"accelerate.accelerator": "accelerate.keep_watching"}),
    Library(
        "lightning",
        patches={
            f"{package}.strategies.launchers.subprocess_script": "lightning.place_ranks"
            for package in (
                "lightning.fabric",
                "lightning.pytorch",
                "lightning_fabric",
                "pytorch_lightning",
            )
        },
    ),
    *(
        Library(
            package,
            patches={
                f"{package}.process": "multiprocessing.give_roles",
                f"{package}.spawn": "multiprocessing.send_role_ahead",
                f"{package}.pool": "multiprocessing.meter_pools",
            },
            workers={f"{package}.pool.worker": "multiprocessing.pool_role"},
        )
        for package in ("multiprocessing", "multiprocess")
    ),
    *(
        Library(
            name,
            patches={module: "futures.meter_executors"},
            workers={f"{module}._process_worker": "multiprocessing.pool_role"},
        )
        for name, module in (
            ("concurrent.futures", "concurrent.futures.process"),
            ("joblib", "joblib.externals.loky.process_executor"),
            ("loky", "loky.process_executor"),
        )
    ),
    Library(
        "joblib",
        patches={
            "joblib._parallel_backends": "joblib.divide_among_workers",
            "joblib.parallel": "joblib.announce_batches",
            "joblib.externals.loky.backend.context": "joblib.count_granted_cpus",
        },
    ),
    Library("optuna", patches={"optuna.study.study": "optuna.share_among_trials"}),
    Library(
        "dask",
        patches={
            "distributed.nanny": "dask.size_workers",
            "distributed.worker": "dask.share_among_threads",
        },
    ),
    Library("ray", patches={"ray._private.utils": "ray.size_tasks"}),
)

# Patches that show a job's steps. They are applied only where something asks for steps.
STEPS = (
    Library(
        "torch",
        patches={
            "torch.optim.optimizer": "torch.see_optimizer_steps",
            "torch.utils.data.dataloader": "torch.see_batches",
            "torch": "torch.see_own_count",
        },
    ),
    Library("lightgbm", patches={"lightgbm.basic": "lightgbm.see_rounds"}),
    Library("xgboost", patches={"xgboost.core": "xgboost.see_rounds"}),
)

# Patches that only `doctor --` needs.
DIAGNOSIS = (
    Library(
        "torch",
        patches={
            "torch.autograd": "torch.see_waits_for_ranks",
            "torch.distributed.distributed_c10d": "torch.see_waits_for_ranks",
            "torch.utils.data._utils.fetch": "torch.see_batch_size",
        },
    ),
)
