"""The shape of the package: imports point down, and each fact has one owner."""

import ast
import graphlib
import inspect

import pytest
from support import CPUENV, PROJECT, find_python, run

import cpuenv
from cpuenv.libraries.patching import PACKAGES, library_class
from cpuenv.policy.request import OPTIONS

PACKAGE = PROJECT / "cpuenv"
LAYERS = """__main__ cli sweep tune doctor launcher __init__ api runtime loading steps job libraries
system policy topology cpulist errors record text hints""".split()  # noqa: SIM905
MODULES = {".".join(p.relative_to(PACKAGE).with_suffix("").parts): p for p in PACKAGE.rglob("*.py")}


def imports(module, source):
    """The package's modules that `source` imports, in functions and for types too."""
    found = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
            found |= {
                n.partition(".")[2] or "__init__" for n in names if n.split(".")[0] == "cpuenv"
            }
        elif isinstance(node, ast.ImportFrom):
            parts = node.module.split(".") if node.module else []
            if node.level or parts[0] == "cpuenv":
                base = module.split(".")[: -node.level] + parts if node.level else parts[1:]
                for alias in node.names:
                    tries = [*base, alias.name], base, [*base, "__init__"]
                    found.add(next(name for name in map(".".join, tries) if name in MODULES))
    return found


GRAPH = {name: imports(name, path.read_text()) for name, path in MODULES.items()}


def faults(graph):
    def depth(module):
        return LAYERS.index(module.split(".")[0])

    found = [f"{a} imports {b}" for a in graph for b in graph[a] if depth(b) < depth(a)]
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        found.append(f"a circle: {error.args[1]}")
    return found


def test_imports_point_down_and_make_no_circle():
    assert faults(GRAPH) == []


@pytest.mark.parametrize(
    ("module", "line", "fault"),
    [
        ("policy.counts", "from ..system import procfs", "policy.counts imports system.procfs"),
        ("text", "import cpuenv.errors", "text imports errors"),
        ("policy.counts", "from .planner import make_plan", "a circle"),
    ],
)
def test_a_planted_lazy_import_is_caught(module, line, fault):
    assert fault in faults({**GRAPH, module: imports(module, f"def f():\n    {line}")})[0]


def test_all_that_the_hook_can_reach_loads_in_python_3_8():
    reached = ["runtime.boot", *(name for name in MODULES if name.startswith("libraries."))]
    for module in reached:
        without_torch = {name for name in GRAPH[module] if not name.startswith("loading")}
        reached += without_torch.difference(reached)
    assert "policy.planner" in reached
    code = "".join(f"import cpuenv.{module}\n" for module in reached)
    code += "cpuenv.plan(trainers=2, loaders=1); cpuenv.worker_init()"
    assert run(find_python("3.8"), "-B", "-c", code, cwd=PROJECT).stderr == ""


def test_check_and_the_tuner_run_in_python_3_8():
    code = "import ctypes, sys, time; ctypes.CDLL('libgomp.so.1')\n"
    code += "for _ in range(300): time.sleep(0.011); sys._cpuenv.counter.step('training')"
    done = run(CPUENV, "check", "--threads", "auto", find_python("3.8"), "-B", "-c", code)
    assert "warning" not in done.stderr
    assert "--threads auto: settled" in done.stderr
    assert ": openmp" in done.stdout


def test_kmp_affinity_has_one_owner():
    owners = [name for name, path in MODULES.items() if '"KMP_AFFINITY"' in path.read_text()]
    assert owners == ["policy.kmp"]


def test_every_option_is_a_keyword_and_is_in_the_manual():
    assert set(inspect.signature(cpuenv.apply).parameters) == {*OPTIONS, "claim"}
    assert set(inspect.signature(cpuenv.plan).parameters) == {*OPTIONS, "sysroot"}
    manual = (PROJECT / "docs/commands.md").read_text()
    assert [name for name in OPTIONS if f"| `{OPTIONS[name].flag} " not in manual] == []


def test_every_patch_exists_and_is_in_the_manual():
    manual = (PROJECT / "docs/internals.md").read_text()
    for package in PACKAGES:
        for module in library_class(package).by_module:
            assert PACKAGES[module.partition(".")[0]] == PACKAGES[package]
            assert f"`{module}" in manual


def test_the_names_for_annotations_import_nothing():
    names = {"__builtins__": {"object": object}}  # no __import__
    exec(MODULES["hints"].read_text(), names)
    assert names["Any"] is object
