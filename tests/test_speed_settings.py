import glob
import os
import shutil
import sys

import pytest
from machines import cgroup1, plan_of, server
from support import CPUENV, compile_c, cpuenv, needs, python, reports, run, show

from cpuenv.policy.allocator import Software, allocator_variables
from cpuenv.policy.notes import Notes

TCMALLOC = glob.glob("/usr/lib/*/libtcmalloc_minimal.so.4")
JEMALLOC = glob.glob("/usr/lib/*/libjemalloc.so.2")
needs_allocators = pytest.mark.skipif(
    not (TCMALLOC and JEMALLOC), reason="needs tcmalloc and jemalloc"
)
LOADED = "print(*{n for n in ('tcmalloc', 'jemalloc') if n in open('/proc/self/maps').read()})"
# Prints the page faults of ten rounds of taking and freeing 120 MB in blocks of 4 MB.
CHURN = """
import resource
def faults():
    blocks = [bytearray(4_000_000) for _ in range(30)]
    del blocks
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
counts = [faults() for _ in range(13)]
print(counts[-1] - counts[2])
"""
# glibc counts a block in a thread's cache as in use.
COUNT_CACHED = """
#include <malloc.h>
#include <stdio.h>
int main(void) {
    void *blocks[20];
    for (int n = 0; n < 20; n++) blocks[n] = malloc(504);
    int before = mallinfo().uordblks;
    for (int n = 0; n < 20; n++) free(blocks[n]);
    return printf("%d", 20 - (before - mallinfo().uordblks) / 512) < 0;
}
"""
PRINT_PRELOAD = """
#include <stdio.h>
#include <stdlib.h>
int main(void) { return printf("[%s]", getenv("LD_PRELOAD") ?: "") < 0; }
"""


def variables(wish="auto", environ=None, **facts):
    return allocator_variables(wish, Software(**facts), environ or {}, Notes())[0]


@pytest.mark.parametrize(
    ("under", "start"),
    [
        ([CPUENV, "run"], ""),
        ([CPUENV, "run", "--malloc", "glibc"], ""),
        pytest.param([CPUENV, "run", "--malloc", "jemalloc"], "", marks=needs_allocators),
        ([], "import cpuenv; cpuenv.apply()"),
    ],
)
def test_freed_memory_is_not_faulted_in_again(under, start):
    usual = int(python(CHURN, under=[CPUENV, "run", "--malloc", "system"]).stdout)
    assert int(python(start + CHURN, under=under).stdout) * 100 < usual


@needs("gcc")
def test_as_many_small_blocks_stay_in_the_thread_cache_as_bare(tmp_path):
    program = compile_c(COUNT_CACHED, tmp_path / "program", "-O0", "-w")
    assert cpuenv("run", program).stdout == run(program).stdout == "7"


def test_leaving_with_lets_glibc_return_memory_again():
    assert int(python("import cpuenv\nwith cpuenv.apply(): pass" + CHURN).stdout) > 10_000


@needs_allocators
@pytest.mark.parametrize(
    ("wish", "preloaded", "loaded"),
    [
        ("auto", "", ""),
        ("tcmalloc", "", "tcmalloc"),
        ("jemalloc", "", "jemalloc"),
        ("glibc", "", ""),
        ("system", "", ""),
        ("auto", "".join(JEMALLOC), "jemalloc"),
        ("tcmalloc", "".join(JEMALLOC), "jemalloc"),
    ],
)
def test_exactly_one_allocator_is_loaded(wish, preloaded, loaded):
    done = python(LOADED, under=[CPUENV, "run", "--malloc", wish], env={"LD_PRELOAD": preloaded})
    assert done.stdout.strip() == loaded
    is_overruled = preloaded and wish != "auto"
    assert len(done.stderr.splitlines()) == 1 + bool(is_overruled)
    notes = show("--malloc", wish, env={"LD_PRELOAD": preloaded})["plan"]["notes"]
    assert any("allocator:" in note for note in notes) == (wish != "system")


@needs_allocators
def test_an_inner_run_replaces_only_what_the_outer_one_added():
    mine = {"LD_PRELOAD": "libm.so.6", "GLIBC_TUNABLES": "glibc.pthread.rseq=0"}
    for wish in "jemalloc", "glibc":
        outer = [CPUENV, "run", "--malloc", wish]
        [both], [undone] = (
            reports(*outer, *inner, env=mine) for inner in ([], [*outer[:3], "system"])
        )
        assert all(both["env"][name].startswith(mine[name]) for name in mine)
        assert {name: undone["env"][name] for name in mine} == mine
        assert "MALLOC_CONF" not in undone["env"]


@needs_allocators
def test_an_environments_own_libstdcxx_is_not_displaced(tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path)
    (tmp_path / "lib/libstdc++.so.6").touch()
    done = cpuenv("run", "--malloc", "tcmalloc", tmp_path / "bin/python", "-c", LOADED)
    assert done.stdout.strip() == ""
    assert "would displace" in done.stderr


@needs_allocators
@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        pytest.param("musl-gcc", [], marks=needs("musl-gcc")),
        pytest.param("gcc", ["-static"], marks=needs("gcc")),
        pytest.param("gcc", ["-Wl,--no-as-needed", *JEMALLOC], marks=needs("gcc")),
    ],
    ids=["musl", "static", "own allocator"],
)
def test_nothing_is_preloaded_where_it_does_not_belong(compiler, flags, tmp_path):
    program = compile_c(PRINT_PRELOAD, tmp_path / "program", *flags, compiler=compiler)
    assert cpuenv("run", "--malloc", "tcmalloc", program).stdout == "[]"


@needs_allocators
def test_a_broken_library_is_passed_over(tmp_path):
    broken = shutil.copy(os.path.realpath(TCMALLOC[0]), tmp_path / "libtcmalloc_minimal.so.4")
    os.truncate(broken, 5000)
    [seen] = reports(CPUENV, "run", "--malloc", "tcmalloc", env={"LD_LIBRARY_PATH": str(tmp_path)})
    assert seen["env"]["LD_PRELOAD"] == TCMALLOC[0]


def test_the_users_tunables_win():
    mine = {"GLIBC_TUNABLES": "glibc.malloc.mmap_threshold=1", "MALLOC_TRIM_THRESHOLD_": "2"}
    env = variables(environ=mine, libraries={"tcmalloc": "/libtcmalloc.so"})
    assert env["GLIBC_TUNABLES"].startswith("glibc.malloc.mmap_threshold=1:")
    assert env["GLIBC_TUNABLES"].count("threshold") == 1


def test_other_c_libraries_and_no_huge_pages():
    assert variables(glibc=None) == {}
    assert "MALLOC_MMAP_THRESHOLD_" in variables(glibc=(2, 17))
    assert variables(glibc=(2, 31))["THP_MEM_ALLOC_ENABLE"] == "1"
    for facts in {"glibc": (2, 31)}, {"huge_pages_on_request": False}:
        assert "hugetlb" not in variables(**facts)["GLIBC_TUNABLES"]


def test_export_leaves_the_allocator_alone_unless_asked():
    assert "GLIBC_TUNABLES" not in cpuenv("export").stdout
    assert "GLIBC_TUNABLES" in cpuenv("export", "--malloc", "glibc").stdout


def test_apply_cannot_preload_and_says_so():
    assert "only `cpuenv run`" in python("import cpuenv; cpuenv.apply(malloc='tcmalloc')").stderr


@pytest.mark.parametrize(
    ("limits", "environ", "options", "policy"),
    [
        ({}, {}, {"trainers": 2}, None),
        ({}, {}, {"trainers": 2, "threads": 8}, "PASSIVE"),
        ({}, {}, {"trainers": 9}, "PASSIVE"),
        (cgroup1(400000), {}, {}, "PASSIVE"),
        (cgroup1(400000), {"GOMP_SPINCOUNT": "9"}, {}, None),
        (cgroup1(400000), {}, {"wait": "spin"}, "ACTIVE"),
        ({}, {"OMP_WAIT_POLICY": "ACTIVE"}, {"wait": "sleep"}, "PASSIVE"),
    ],
)
def test_idle_threads_sleep_where_cpus_are_scarce(limits, environ, options, policy):
    assert (
        plan_of(server(1, 8, 1) | limits, environ, **options).env.get("OMP_WAIT_POLICY") == policy
    )


def test_an_earlier_plans_wait_policy_does_not_stick():
    crowded = plan_of(server(1, 8, 1), threads=9)
    assert "OMP_WAIT_POLICY" in plan_of(server(1, 8, 1), crowded.env).unset


def test_libgomp_obeys_sleep():
    env = {"OMP_DISPLAY_ENV": "verbose"}
    done = python("import sklearn", under=[CPUENV, "run", "--wait", "sleep"], env=env)
    assert "GOMP_SPINCOUNT = '0'" in done.stderr
