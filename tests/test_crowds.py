"""Jobs that share CPUs. A busy machine only adds to a crowd, so calm is tested on made-up loads."""

import sys

import pytest
from emulated import JOBS, boot, needs_emulator
from support import CPUENV, MASK, find_python, needs_two_cpus, python, run

from cpuenv.policy.crowding import CALM_PAUSE, CROWDED_PAUSE, Crowding, Load, advice

pytestmark = needs_two_cpus
TWO = ["taskset", "-c", f"{MASK[0]},{MASK[1]}"]
RUN = [*TWO, CPUENV, "run", "-q"]
JOB = [sys.executable, JOBS / "crowded.py"]


def load(running, queued, others, threads=2, cpus=2):
    each = {"running": [running] * threads, "queued": [queued] * threads}
    return Load(seconds=CROWDED_PAUSE, cpus=cpus, others=others, **each)


ALONE, SPINNING, SLEEPING = load(1, 0.01, 0), load(0.5, 0.5, 1), load(0.5, 0.15, 1)


def states(*loads, pause=CROWDED_PAUSE):
    crowding = Crowding()
    looks = (crowding.look(each, n * pause) for n, each in enumerate(loads))
    return "".join("C" if crowding.is_crowded else "." for _ in looks)


def test_a_crowd_that_sleeping_has_eased_is_still_one():
    assert states(ALONE, SPINNING, *[SLEEPING] * 4, ALONE, SLEEPING) == ".CCCCCCC"


def test_a_brief_neighbour_is_soon_forgotten_and_a_lasting_one_within_two_seconds():
    assert states(SPINNING, ALONE, ALONE) == "C.."
    assert states(*[SPINNING] * 40, *[ALONE] * 7).endswith("CCCCC..")


def test_a_neighbour_that_comes_back_is_waited_for():
    assert states(*[SPINNING, ALONE, ALONE] * 3) == "C..CCCCCC"


def test_a_neighbour_that_is_seen_only_once_is_no_crowd():
    calm, crowd = (
        Load(seconds=CALM_PAUSE, cpus=2, running=[0.98, 1 - other], queued=[0, other], others=other)
        for other in (0, 0.35)
    )
    assert states(*[calm, crowd] * 3, crowd, pause=CALM_PAUSE) == "......C"
    assert states(crowd, crowd, pause=0.5) == ".."


def test_a_progress_bars_thread_does_not_keep_a_lone_job_asleep():
    crowd, alone = (
        Load(seconds=CROWDED_PAUSE, cpus=2, running=running, queued=queued, others=others)
        for running, queued, others in (
            ([0.06, 0.5, 0.5], [0.2, 0.5, 0.5], 1),
            ([0.06, 0.3, 0.74], [0.05, 0.04, 0.03], 0),
        )
    )
    assert states(crowd, alone) == "C."


def test_the_wake_ups_of_a_large_sleeping_team_are_no_crowd():
    crowd, waking = (load(0.5, 0.2, others, threads=63, cpus=63) for others in (30, 0.3))
    assert states(crowd, waking) == "C."


def test_the_advice_fits_the_crowd():
    crowding = Crowding()
    crowding.look(load(0.25, 0.75, 6, threads=8, cpus=8), 0)
    assert "--trainers 4 --claim" in advice(crowding.jobs, 8)
    assert "--trainers" not in advice(1, 8)


@pytest.mark.parametrize(
    "command",
    [
        [*RUN, *JOB, "sleeps"],
        [*TWO, "env", "APPLY=1", *JOB, "sleeps"],
        [*TWO, "sh", "-c", 'eval $(cpuenv export -q); exec "$@"', "-", *JOB, "sleeps"],
        [*RUN, *JOB, "in_a_child", "fork"],
        [*RUN, *JOB, "in_a_child", "spawn"],
        pytest.param([*RUN, "env", "GEVENT=1", *JOB, "sleeps"], marks=pytest.mark.frameworks),
    ],
    ids=["run", "apply", "export", "fork", "spawn", "gevent"],
)
def test_a_crowded_team_stops_spinning_and_keeps_its_count(command):
    done = run(*command)
    assert (done.stdout, done.stderr) == ("True 1 2\n", "")


def test_every_copy_of_libgomp_stops():
    assert run(*RUN, *JOB, "every_copy").stdout == "True 2 2\n"


@pytest.mark.parametrize(
    ("words", "threads"),
    [([], 2), (["--wait", "spin"], 1), (["--wait", "sleep"], 1), (["env", "GOMP_SPINCOUNT=9"], 1)],
)
def test_the_monitor_takes_no_signal_and_yields_to_a_wait_setting(words, threads):
    assert run(*RUN, *words, *JOB, "unnoticed").stdout == f"15 1 {threads}\n"


def test_a_process_without_openmp_gets_no_thread():
    code = "import numpy, os, sys; print(sys._cpuenv.monitor, 'resource' in sys.modules)"
    assert python(code, under=RUN).stdout == "None False\n"


@pytest.mark.parametrize("version", ["", pytest.param("3.12", marks=pytest.mark.slow), "3.13"])
def test_forks_and_exits_neither_hang_nor_warn_nor_leak(version):
    interpreter = find_python(version) if version else sys.executable
    done = run(*RUN, interpreter, JOB[1], "forks_and_exits", timeout=300)
    assert (done.stdout, done.stderr) == ("True 0\n", "")


def test_a_seeded_job_gives_the_same_bits_in_a_crowd(start, tmp_path):
    job = [*RUN, sys.executable, JOBS / "ordinary.py", "seeded_training"]
    run(*job, cwd=tmp_path)
    alone = (tmp_path / "weights").read_bytes()
    start(*TWO, "sh", "-c", "while :; do :; done")
    run(*job, cwd=tmp_path)
    assert (tmp_path / "weights").read_bytes() == alone


def test_check_names_the_flags_and_keeps_its_status():
    said = " ".join(run(*TWO, CPUENV, "check", *JOB, "for_a_while").stdout.split())
    assert "queued for CPUs" in said
    assert "--trainers 2 --claim" in said
    assert "The plan held." in said


def test_a_libgomp_that_hardly_spins_gets_no_complaint():
    """As GCC 14's on a hybrid Intel chip. `putenv` keeps the setting from cpuenv."""
    code = "import ctypes, os; os.putenv('GOMP_SPINCOUNT', '1'); ctypes.CDLL('libgomp.so.1')"
    assert "spinning" not in python(code, under=[*TWO, CPUENV, "check"]).stdout


def test_a_word_that_only_looks_like_the_spin_count_is_never_written():
    code = """
        import ctypes, os
        os.putenv("GOMP_SPINCOUNT", "5000"); ctypes.CDLL("libgomp.so.1")
        from cpuenv.libraries import gomp, openmp
        decoy = ctypes.c_uint64(gomp.USUAL_SPIN)
        gomp.SpinCount(openmp.gnu_runtimes()[0], ctypes.addressof(decoy)).set(may_spin=False)
        print(decoy.value)
    """
    done = python(code)
    assert (done.stdout, done.stderr) == ("300000\n", "")


def test_status_has_the_share():
    code = f"import runpy, cpuenv; runpy.run_path({str(JOB[1])!r})['for_a_while']()\n"
    assert 0.25 < float(python(code + "print(cpuenv.status()['crowded'])", under=RUN).stdout) <= 1


@pytest.mark.parametrize(("flags", "lines"), [([], 1), (["-q"], 0)])
def test_a_long_crowded_job_says_so_once(flags, lines, tmp_path):
    done = run(
        *TWO, CPUENV, "run", *flags, *JOB, "as_if_for_an_hour", env={"TMPDIR": str(tmp_path)}
    )
    assert done.stderr.count("this job queued for CPUs") == lines
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("under", "top"), [(RUN, ""), (TWO, "import cpuenv; cpuenv.apply()")])
def test_xdists_workers_divide_the_budget(under, top, tmp_path):
    test = "def test(): assert __import__('os').environ['MKL_NUM_THREADS'] == '{}'"
    for workers, threads in (2, 1), (1, 2), (0, 2):
        (tmp_path / f"test_{workers}.py").write_text(f"{top}\n{test.format(threads)}")
        run(
            *under,
            sys.executable,
            "-m",
            "pytest",
            "-n",
            workers,
            f"test_{workers}.py",
            cwd=tmp_path,
        )


@pytest.mark.manycore
@pytest.mark.slow
@needs_emulator
def test_on_sixteen_cpus_a_crowded_team_sleeps_and_a_lone_one_spins():
    job = "env -u OMP_WAIT_POLICY cpuenv run -q --cpu0 {} python " + f"{JOB[1]} comes_and_goes"
    out = boot({cpu0: job.format(cpu0) for cpu0 in ("use", "avoid")})
    assert out["avoid"] == "True 1 15\nTrue True\n"
    # On all 16, the emulated kernel's own slow work keeps a lone team queueing at times.
    assert out["use"].startswith("True 1 16\n")
    assert out["use"].endswith(" True\n")
