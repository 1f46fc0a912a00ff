import os
import signal
import sys

import pytest
from support import (
    CPUENV,
    EXAMPLE,
    MASK,
    REPORT,
    assert_refused,
    compile_c,
    cpuenv,
    json_lines,
    needs,
    needs_two_cpus,
    python,
    reports,
    run,
)


@needs_two_cpus
def test_becomes_the_command_away_from_cpu0(start):
    process = start(CPUENV, "run", "--cpu0", "avoid", "--", sys.executable, "-c", REPORT)
    [seen] = json_lines(process.stdout.read())
    assert seen["pid"] == process.pid
    assert seen["cpus"] == [cpu for cpu in MASK if cpu]
    assert seen["env"]["OMP_NUM_THREADS"] == str(len(seen["cpus"]))


def test_arguments_streams_and_status_pass_through():
    words = ["", "a b", "--help", "-q", "--", "*", "\udcff"]
    script = 'printf "%s|" "$@"; cat; echo err >&2; exit 7'
    done = cpuenv("run", "-q", "sh", "-c", script, "-", *words, input="in", status=7)
    assert (done.stdout, done.stderr) == ("|".join([*words, "in"]), "err\n")
    assert cpuenv("run", "sh", "-c", "kill $$", status=None).returncode == -signal.SIGTERM


def test_pythons_signal_changes_do_not_leak():
    command = ["grep", "-E", "Sig(Ign|Blk)", "/proc/self/status"]
    assert cpuenv("run", *command).stdout == run(*command).stdout


@pytest.mark.parametrize("locale", [[], ["LC_CTYPE=C"], ["LC_CTYPE=C.UTF-8"], ["LANG=xx_YY"]])
def test_pythons_locale_changes_do_not_leak(locale):
    lines = run("env", "-i", *locale, CPUENV, "run", "/usr/bin/env").stdout.split()
    assert [line for line in lines if line.startswith(("LC_", "LANG"))] == locale


def test_closed_streams_do_not_stop_the_job():
    assert run("sh", "-c", f"{CPUENV} run sh -c 'exit 5' <&- >&- 2>&-", status=5).stderr == ""


def test_scripts_run_as_under_env(tmp_path):
    script = tmp_path / "job"
    script.write_text("echo $1")
    assert_refused(cpuenv("run", script, status=126), "not an executable")
    assert_refused(cpuenv("run", tmp_path, status=126), "not an executable")
    script.chmod(0o755)
    assert cpuenv("run", script, "no shebang").stdout == "no shebang\n"
    script.write_text("#!/no/such/shell\n")
    assert_refused(cpuenv("run", "-q", script, status=127), "interpreter")


@needs("gcc")
def test_denied_pinning_warns_once_and_runs(tmp_path):
    source = "#include <errno.h>\nint sched_setaffinity() { errno = EPERM; return -1; }"
    env = {"LD_PRELOAD": compile_c(source, tmp_path / "deny.so", "-shared", "-fPIC")}
    done = python(REPORT, under=[CPUENV, "run", "-q", "--threads", "1"], env=env)
    assert_refused(done, "warning", "cannot pin")
    assert json_lines(done.stdout)[0]["env"]["OMP_NUM_THREADS"] == "1"
    done = python("import cpuenv; print(cpuenv.apply(threads=1).threads)", env=env)
    assert (done.stdout, done.stderr.count("cannot pin")) == ("1\n", 1)


def test_a_flag_outranks_its_variable_in_the_job_too():
    code = "import cpuenv; print(cpuenv.plan().trainers)"
    done = python(code, under=[CPUENV, "run", "--trainers", "2"], env={"CPUENV_TRAINERS": "3"})
    assert done.stdout == "2\n"


@pytest.mark.parametrize(
    "text",
    [
        "junk",
        "1/",
        "1/maker=run/slice=x",
        "1/maker=run/-trainers=x",
        "9/x",
        "1/maker=run",
        "1/maker=run/slice=0::",
        "1/maker=run/base=0-1/slice=::",
    ],
)
def test_a_damaged_inherited_plan_is_ignored(text):
    assert reports(CPUENV, "run", "--cpu0", "use", env={"_CPUENV_PLAN": text})[0]["cpus"] == MASK


def test_torch_runs_more_threads_than_cores():
    count = str(os.cpu_count() + 3)
    done = python(
        "import torch; print(torch.get_num_threads())", under=[CPUENV, "run", "--threads", count]
    )
    assert done.stdout.split() == [count]


def test_the_example_learns():
    out = cpuenv("run", "--threads", "1", "python", EXAMPLE, "--steps", "60").stdout
    losses = [float(line.split("loss ")[1].split(",")[0]) for line in out.splitlines()[1:]]
    assert out.startswith("threads 1, CPUs ")
    assert losses[-1] < losses[0] - 1
