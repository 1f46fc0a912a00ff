import json
import os
import pickle

import pytest
from emulated import RUNTIMES
from machines import server, write
from support import CPUENV, MASK, needs_two_cpus, python

import cpuenv

pytestmark = needs_two_cpus

IMPORTS = "import numpy, torch, sklearn.cluster, numexpr, numba\n"
COUNTS = """
import json, threadpoolctl
from sklearn.utils._openmp_helpers import _openmp_effective_n_threads
counts = [numba.get_num_threads(), torch.get_num_threads(), numexpr.get_num_threads()]
counts += [_openmp_effective_n_threads()]
counts += [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
print(json.dumps(counts))
"""
APPLY = "import cpuenv; cpuenv.apply(threads=1)\n"


@pytest.mark.parametrize(
    ("under", "code"),
    [
        ([CPUENV, "run", "-q", "--threads", "1"], IMPORTS),
        ([], APPLY + IMPORTS),
        ([], IMPORTS + APPLY),
    ],
    ids=["run", "early", "late"],
)
def test_real_libraries_report_the_planned_count(under, code):
    done = python(code + COUNTS, under=under)
    counts = json.loads(done.stdout)
    assert (set(counts), done.stderr) == ({1}, "")
    assert len(counts) >= 7


def test_late_apply_moves_every_thread_and_with_undoes_it():
    python(f"""
        import os, threading, numba, numpy, threadpoolctl, torch, cpuenv

        def state():
            threads = map(int, os.listdir("/proc/self/task"))
            masks = {{frozenset(os.sched_getaffinity(thread)) for thread in threads}}
            pools = {{pool["num_threads"] for pool in threadpoolctl.threadpool_info()}}
            pools |= {{torch.get_num_threads(), numba.get_num_threads()}}
            return masks, pools, dict(os.environ)

        def total(values):
            result = 0.0
            for n in numba.prange(len(values)):
                result += values[n]
            return result

        assert numba.njit(parallel=True)(total)(numpy.ones(9)) == 9
        torch.ones(1 << 20).exp()
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        before = state()
        with cpuenv.apply(cpus=[{MASK[-1]}]) as plan:
            assert numba.njit(parallel=True)(total)(numpy.ones(7)) == 7
            assert state()[:2] == ({{frozenset(plan.cpus)}}, {{1}}), state()
        assert state() == before
    """)


def test_applying_again_does_not_divide_again():
    python(f"""
        import os, cpuenv
        first = cpuenv.apply(trainers=2, rank=1)
        assert first == cpuenv.apply(trainers=2, rank=1) == cpuenv.apply() == cpuenv.plan()
        assert sorted(os.sched_getaffinity(0)) == first.slices[1]
        again = cpuenv.apply(trainers=1, cpu0="use")
        assert again.cpus == sorted(os.sched_getaffinity(0)) == {MASK}
    """)


def test_apply_under_run_is_the_same_plan():
    code = "import cpuenv; plan = cpuenv.apply(); print(plan.rank, plan.slices, plan.threads)"
    plan = cpuenv.plan(trainers=2)
    done = python(code, under=[CPUENV, "run", "--trainers", "2", "--rank", "0"])
    assert done.stdout == f"0 {plan.slices} {plan.threads}\n"


@pytest.mark.parametrize(("parent", "threads"), [("torch.ones(1 << 20).exp()", 1), ("pass", 2)])
def test_forked_worker_does_not_hang(parent, threads):
    python(f"""
        import multiprocessing, torch, cpuenv
        plan = cpuenv.apply(threads=2)
        {parent}

        def work():
            assert cpuenv.apply() == plan
            torch.ones(1 << 20).exp()
            assert torch.get_num_threads() == {threads}

        worker = multiprocessing.get_context("fork").Process(target=work, daemon=True)
        worker.start()
        worker.join(60)
        assert worker.exitcode == 0
    """)


def test_a_main_thread_that_openmp_narrowed_is_no_one_cpu_plan():
    code = "import torch, cpuenv; print(cpuenv.apply(cpu0='use').cpus)"
    done = python(code, env={"OMP_PROC_BIND": "true"})
    assert done.stdout == f"{MASK}\n"
    assert "OMP_PROC_BIND made OpenMP bind" in done.stderr


def test_warns_about_a_pool_that_cannot_shrink():
    code = "import sys, cpuenv; sys.modules['polars'] = sys; cpuenv.apply(threads=1)"
    assert "polars was imported before apply()" in python(code).stderr


def test_a_bad_option_changes_nothing():
    python(f"""
        import os, cpuenv, pytest
        before = dict(os.environ)
        for name, bad in ("trainers", 0), ("threads", True), ("rank", 1), ("cpus", []):
            pytest.raises(ValueError, cpuenv.apply, **{{name: bad}})
        assert (dict(os.environ), sorted(os.sched_getaffinity(0))) == (before, {MASK})
    """)


def test_import_and_apply_load_nothing_heavy():
    python("""
        import os, sys
        before, known = dict(os.environ), set(sys.modules)
        import cpuenv
        assert dict(os.environ) == before
        cpuenv.apply()
        heavy = set("click psutil threadpoolctl cpuinfo torch typing re dataclasses".split())
        assert not heavy & (set(sys.modules) - known)
    """)


def test_an_applied_plan_pickles_as_a_plan():
    done = python("import cpuenv, pickle; print(pickle.dumps(cpuenv.apply(threads=1)).hex())")
    assert pickle.loads(bytes.fromhex(done.stdout)) == cpuenv.plan(threads=1)


def test_without_affinity_calls_it_counts_and_says_so():
    python("""
        import os, cpuenv
        from cpuenv.topology.root import LiveRoot
        del os.sched_getaffinity, os.sched_setaffinity
        LiveRoot.locate, os.environ["PATH"] = lambda self, path: "/absent", ""
        with cpuenv.apply() as plan:
            assert os.environ["OMP_NUM_THREADS"] == str(os.cpu_count())
            assert "does not pin" in plan.notes[0]
    """)


def test_other_threads_can_still_limit_openblas():
    python("""
        import threading, numpy, threadpoolctl, cpuenv
        cpuenv.apply(threads=2)
        seen = []

        def limit():
            with threadpoolctl.threadpool_limits(1):
                seen.extend(pool["num_threads"] for pool in threadpoolctl.threadpool_info())

        (thread := threading.Thread(target=limit)).start()
        thread.join()
        assert seen == [1]
    """)


@pytest.mark.skipif(
    not all(map(os.path.exists, filter(None, RUNTIMES.values()))), reason="needs both runtimes"
)
def test_two_runtimes_that_would_abort_are_left_alone():
    done = python(f"""
        import ctypes, cpuenv
        used, unused = map(ctypes.CDLL, {[RUNTIMES["intel"], RUNTIMES["llvm"]]})
        used.GOMP_parallel(ctypes.CDLL(None).getpid, None, 2, 0)
        cpuenv.apply(cpu0="avoid")
    """)
    assert "left alone" in done.stderr


def test_plan_is_what_apply_does_after_openmp_narrowed_the_mask():
    python(
        "import torch, cpuenv; assert cpuenv.plan() == cpuenv.apply()",
        env={"OMP_PROC_BIND": "true"},
    )


def test_the_sysroot_variable_reaches_plan_and_detect(tmp_path, monkeypatch):
    monkeypatch.setenv("CPUENV_SYSROOT", str(write(tmp_path, server(2, 8, 2))))
    assert (cpuenv.plan().threads, len(cpuenv.detect().online)) == (31, 32)


def test_blocks_that_overlap_are_restored_when_the_last_ends():
    python(f"""
        import os, threading, cpuenv
        before, entered, ended = dict(os.environ), threading.Event(), threading.Event()

        def second():
            with cpuenv.apply(threads=1, cpus=[{MASK[0]}]):
                entered.set()
                ended.wait()

        with cpuenv.apply(cpus=[{MASK[1]}]):
            (thread := threading.Thread(target=second)).start()
            entered.wait()
        assert sorted(os.sched_getaffinity(0)) == [{MASK[0]}]
        ended.set()
        thread.join()
        assert (dict(os.environ), sorted(os.sched_getaffinity(0))) == (before, {MASK})
    """)


def test_the_documented_way_back_from_a_rank():
    python("""
        import os, torch, cpuenv
        whole = cpuenv.plan()
        cpuenv.apply(trainers=2, rank=1)
        cpuenv.apply(trainers=1)
        assert sorted(os.sched_getaffinity(0)) == whole.cpus
        assert torch.get_num_threads() == whole.threads
    """)
