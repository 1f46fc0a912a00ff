import shutil
import sys

import pytest
from machines import server, write
from support import MASK, PROJECT, assert_refused, cpuenv, needs, run, show


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ("export 0", 2, "'0'"),
        ("export four", 2, "'four'"),
        ("export 2 --trainers 3", 2, "disagree"),
        ("run --trainers 70000 true", 2, "65,536"),
        ("run --trainers 2 --rank 2 true", 2, "rank 2 is out of range"),
        ("run --threads ² true", 2, "--threads"),
        ("run --cpus 0-99999999999 true", 2, "65,536"),
        ("run --cpus 3-1 true", 2, "'3-1'"),
        ("run --cpus 65000 true", 2, "allowed CPUs"),
        ("run --cores all true", 2, "logical, physical, fast"),
        ("run --sysroot / true", 2, "--sysroot"),
        ("run", 2, "no command"),
        ("run no-such-program", 127, "no-such-program"),
        ("show --sysroot /no/such/folder", 2, "/no/such/folder"),
        ("capture /no/such/folder/m.tgz", 1, "cannot write"),
        ("shwo", 2, "shwo"),
    ],
)
def test_bad_input_gets_one_line(words, status, cause):
    assert_refused(cpuenv(*words.split(), status=status), cause)


def test_a_bad_variable_is_named():
    assert_refused(cpuenv("show", env={"CPUENV_THREADS": "x\ny"}, status=2), "CPUENV_THREADS")


def test_typed_input_is_read_as_meant(tmp_path):
    env = {"CPUENV_TRAINERS": " 4", "CPUENV_THREADS": "", "CPUENV_RANK": " ", "CPUENV_QUIET": ""}
    env["CPUENV_SYSROOT"] = str(write(tmp_path, server(1, 8, 2)))
    plan = show("--cpus", "0 - 3, 8,10", "--cores", "Physical", "--cpu0", "USE", env=env)["plan"]
    assert (plan["slices"], plan["threads"]) == ([[0, 1], [2, 3], [8], [10]], 1)


def test_json_has_the_promised_keys():
    shown = show()
    assert shown["version"] == 1
    assert set(shown["plan"]) >= {"trainers", "threads", "cpus", "slices", "env", "notes"}
    assert set(shown["machine"]) >= {
        *("online", "cores", "sockets", "numa_nodes", "allowed", "fast_cpus"),
        *("hyperthreading", "quota"),
    }


@pytest.mark.parametrize("trainers", [1, 3, 128, 300])
def test_the_map_fits_80_columns_without_colour(trainers, tmp_path):
    write(tmp_path, server(2, 64, 2, True, mask=[*range(0, 200, 2), *range(200, 256)]))
    out = cpuenv("show", "-v", "--sysroot", tmp_path, "--trainers", trainers).stdout
    assert max(map(len, out.splitlines())) <= 80
    assert "\x1b" not in out


def test_the_map_shows_who_gets_what(tmp_path):
    out = cpuenv(
        "show", "--sysroot", write(tmp_path, server(1, 8, 1, mask=range(7))), "--trainers", 2
    ).stdout
    assert "  CPU       0  1  2  3  4  5  6  7\n  trainer   -  0  0  0  1  1  1  x\n" in out
    assert "CPU0 is left" in out


def test_completion():
    env = {
        "_CPUENV_COMPLETE": "bash_complete",
        "COMP_WORDS": "cpuenv run --cores p",
        "COMP_CWORD": "3",
    }
    assert cpuenv(env=env).stdout.strip() == "plain,physical"


@needs("git")
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_three_uses_work_when_installed_without_torch(origin, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(
        PROJECT / "cpuenv", source / "cpuenv", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in "setup.cfg", "setup.py", "pyproject.toml", "README.md":
        shutil.copy(PROJECT / name, source)
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--wheel", source)
        [package] = source.glob("dist/*.whl")
    else:
        commit = "git -c user.name=test -c user.email=test@localhost commit -m test"
        run("sh", "-c", f"git init && git add . && {commit}", cwd=source)
        package = f"git+file://{source}"
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    run(sys.executable, "-m", "pip", "--python", tmp_path / "env/bin/python", "install", package)
    script = """
        set -e; . env/bin/activate
        python -m cpuenv --version
        python -c 'import cpuenv; print(cpuenv.apply(threads=1).threads, cpuenv.__file__)'
        cpuenv run --threads 1 -- printenv OMP_NUM_THREADS
        cpuenv run env PYTHONPATH= OMP_NUM_THREADS=7 python -c "$MKL"
        eval $(cpuenv export 1); echo $OMP_NUM_THREADS
    """
    words = run(
        "sh",
        "-c",
        script,
        cwd=tmp_path,
        env={"MKL": "import os; print(os.environ['MKL_NUM_THREADS'])"},
    ).stdout.split()
    assert (words[0], words[2], words[4:]) == ("cpuenv", "1", ["1", "7", str(len(MASK))])
    assert words[3].startswith(str(tmp_path / "env"))
    assert list(tmp_path.glob("env/lib/*/site-packages/cpuenv/py.typed"))
