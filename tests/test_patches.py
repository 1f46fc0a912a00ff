"""Each patch fits its library: as installed, and under `make test-versions` at both ends."""

import json
import shutil
import sys

import pytest
from emulated import JOBS
from machines import write
from support import CPUENV, MASK, find_python, needs_two_cpus, python, run

from cpuenv.libraries.patching import PACKAGES, library_class

pytestmark = needs_two_cpus
TWO = ["--cpus", f"{MASK[0]},{MASK[-1]}"]
RUN = [CPUENV, "run", "-q", *TWO]
PATCHED = [
    package
    for package in PACKAGES
    if any(
        name.split(".")[0] == package and methods
        for name, methods in library_class(package).by_module.items()
    )
]
STANDARD = [package for package in PATCHED if package in sys.stdlib_module_names]
NOT_INSTALLED = ["loky", "lightning_fabric"]  # the first has a copy in joblib

# Each library's name for pip, and what its oldest version needs but does not ask for.
REQUIREMENTS = {
    "accelerate": "accelerate{} torch==1.8.1 packaging",
    "catboost": "catboost{} numpy<1.20",
    "datasets": "datasets{} pyarrow==11.* huggingface_hub<0.20",
    "distributed": "distributed{}",
    "joblib": "joblib{}",
    "lightgbm": "lightgbm{} numpy<1.20 scikit-learn<0.24",
    "loky": "loky{}",
    "numba": "numba{} numpy<1.20 llvmlite<0.33",
    "onnxruntime": "onnxruntime{} protobuf<3.21",
    "optuna": "optuna{} numpy<1.20",
    "pytorch_lightning": "pytorch-lightning{} torch==1.8.1 torchmetrics==0.7.3 tensorboard==2.8.0"
    " protobuf==3.20.1 fsspec==2022.5.0 aiohttp==3.8.6 numpy==1.22.4 six",
    "ray": "ray{}",
    "torch": "torch{} numpy<2",
    "xgboost": "xgboost{}",
}


def assert_fits(package, interpreter, folder):
    job = [interpreter, "-B", "-W", "ignore", JOBS / "adapters.py", package]
    done = run(*RUN, "--num-workers", 2, *job, cwd=folder, timeout=400)
    assert int(done.stdout.split()[-1]) > 0
    assert "gets only the variables" not in done.stderr


@pytest.mark.parametrize(
    "package",
    [
        pytest.param(package, marks=[] if package in STANDARD else [pytest.mark.frameworks])
        for package in PATCHED
        if package not in NOT_INSTALLED
    ],
)
def test_the_installed_library_has_what_its_patches_need(package, tmp_path):
    assert_fits(package, sys.executable, tmp_path)


def install(folder, interpreter, *requirements):
    run(interpreter, "-m", "venv", folder)
    pip = [folder / "bin/python", "-m", "pip", "install", "--quiet", "--no-compile"]
    run(*pip, "--prefer-binary", *requirements, timeout=900)
    return folder / "bin/python"


@pytest.mark.versions
@pytest.mark.parametrize(
    ("package", "version"),
    [*((p, library_class(p).oldest) for p in REQUIREMENTS), ("torch", (2, 0))],  # for --num-workers
)
def test_the_oldest_version_that_we_claim(package, version, tmp_path):
    requirements = REQUIREMENTS[package].format("=={}.{}.*".format(*version)).split()
    try:
        assert_fits(package, install(tmp_path / "env", find_python("3.8"), *requirements), tmp_path)
    finally:
        shutil.rmtree(tmp_path / "env")


@pytest.fixture(scope="module")
def newest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("newest")
    yield install(folder, sys.executable, *(text.split("{")[0] for text in REQUIREMENTS.values()))
    shutil.rmtree(folder)


@pytest.mark.versions
@pytest.mark.parametrize("package", REQUIREMENTS)
def test_the_newest_version(package, newest, tmp_path):
    assert_fits(package, newest, tmp_path)


def test_a_patched_method_that_reads_more_of_its_object_still_works(tmp_path):
    loader = """
class DataLoader:
    def __init__(self, num_workers):
        self.num_workers, self.one_more = num_workers, "read"
        self.check_worker_number_rationality()

    def check_worker_number_rationality(self):
        print(self.one_more)
"""
    empty = dict.fromkeys([f"torch/{n}__init__.py" for n in ("", "utils/", "utils/data/")], "")
    write(tmp_path, {**empty, "torch/utils/data/dataloader.py": loader})
    code = "from torch.utils.data.dataloader import DataLoader; DataLoader(0); DataLoader(2)"
    done = python(code, under=RUN, cwd=tmp_path)
    assert (done.stdout, done.stderr) == ("read\nread\n", "")


@pytest.mark.parametrize(
    ("file", "problem"),
    [
        ("moved", "joblib.parallel is not patched"),
        ("parallel", "patch of joblib.parallel has failed"),
    ],
)
def test_status_and_check_name_a_patch_that_is_missing(file, problem, tmp_path, faults):
    package = f"__version__ = '9.0'\nfrom . import {file}"
    write(tmp_path, {"joblib/__init__.py": package, f"joblib/{file}.py": ""})
    code = "import cpuenv, joblib, json; print(json.dumps(cpuenv.status()['problems']))"
    assert any(problem in each for each in json.loads(python(code, under=RUN, cwd=tmp_path).stdout))
    said = python("import joblib", under=[CPUENV, "check", *TWO], cwd=tmp_path, status=1).stdout
    assert problem in " ".join(said.split())
    assert ("has no Parallel._dispatch" in faults.read()) == (file == "parallel")


@pytest.mark.frameworks
def test_a_torch_whose_workers_take_other_arguments_keeps_its_loaders(faults):
    code = """
        import sys
        class Finder:
            def find_spec(self, name, *_):
                if name == "torch.utils.data.dataset":  # its workers' module has loaded by then
                    sys.meta_path.remove(self)
                    import torch.utils.data._utils.worker as worker
                    worker._worker_loop = lambda novelty: None
        sys.meta_path.insert(0, Finder())
        import torch
        print(*torch.utils.data.DataLoader(range(3), None))
    """
    done = python(code, under=[*RUN, "--num-workers", 2])
    assert (done.stdout, "novelty" in done.stderr, "novelty" in faults.read()) == (
        "0 1 2\n",
        True,
        True,
    )
