import signal
import subprocess
import sys

import pytest
from support import (
    CPUENV,
    TORCHRUN,
    TRAIN,
    assert_refused,
    cpuenv,
    is_running,
    needs_two_cpus,
    python,
    reports,
    run,
    show,
    trained_on,
    wait_until,
)

pytestmark = needs_two_cpus
SPAWN = [CPUENV, "run", "-q", "--trainers", "2", "--spawn"]
LOCAL = [*TORCHRUN, "--nproc-per-node", "2", "--master-addr", "127.0.0.1", "--master-port", "29641"]


def test_each_copy_gets_its_rank_and_slice():
    seen = sorted(reports(*SPAWN), key=lambda report: report["env"]["RANK"])
    assert [report["cpus"] for report in seen] == show("--trainers", "2")["plan"]["slices"]
    names = "RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR"
    assert [seen[1]["env"][name] for name in names] == ["1", "1", "2", "2", "127.0.0.1"]


def test_spawn_inside_a_rank_divides_that_ranks_slice():
    second = show("--trainers", "2")["plan"]["slices"][1]
    for outer in ["env", "MPI_LOCALRANKID=1", "MPI_LOCALNRANKS=2"], [*SPAWN[:-1], "--rank", "1"]:
        assert (
            sorted({cpu for report in reports(*outer, *SPAWN) for cpu in report["cpus"]}) == second
        )


def test_only_rank_0_reads_the_input():
    out = run(*SPAWN, "sh", "-c", "echo $RANK$(cat)", input="text").stdout
    assert sorted(out.split()) == ["0text", "1"]


@pytest.mark.parametrize(("failure", "status"), [("exit 7", 7), ("kill -9 $$", 137)])
def test_the_first_failure_ends_the_rest(failure, status):
    done = run(*SPAWN, "sh", "-c", f"[ $RANK = 1 ] && {failure}; sleep 500", status=status)
    assert_refused(done, "rank 1 failed")


def test_a_trainer_that_ignores_sigterm_is_killed(tmp_path):
    script = "trap '' TERM; [ $RANK = 0 ] && touch ready && sleep 500\n"
    script += "until [ -e ready ]; do :; done; exit 3"
    done = run(*SPAWN, "--grace", "0.5", "sh", "-c", script, cwd=tmp_path, status=3)
    assert "rank 0 has not ended after 0.5 s, and is killed (--grace" in done.stderr


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1"])
def test_signals_are_forwarded(name, start):
    code = (
        f"import os, signal; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.{name}]);"
        f" os.write(1, b'ready\\n'); signal.sigwait([signal.{name}]); os.write(1, b'got\\n')"
    )
    launcher = start(*SPAWN, sys.executable, "-c", code)
    assert [launcher.stdout.readline() for _ in range(2)] == ["ready\n"] * 2
    launcher.send_signal(signal.Signals[name])
    assert (launcher.stdout.read(), launcher.wait()) == ("got\n" * 2, 0)


def test_a_trainer_behind_a_wrapper_script_gets_time_to_finish(start):
    inner = "trap 'sleep 0.5; echo saved; exit' TERM; echo ready; while :; do sleep 0.1; done"
    launcher = start(*SPAWN, "sh", "-c", 'sh -c "$0"; :', inner, stderr=subprocess.DEVNULL)
    assert [launcher.stdout.readline() for _ in range(2)] == ["ready\n"] * 2
    launcher.terminate()
    assert (launcher.stdout.read(), launcher.wait()) == ("saved\n" * 2, 143)


def test_nothing_outlives_a_killed_launcher(start):
    launcher = start(*SPAWN, "sh", "-c", "sleep 500 & echo $$ $!; wait")
    pids = [int(pid) for _ in range(2) for pid in launcher.stdout.readline().split()]
    assert all(map(is_running, pids))
    launcher.kill()
    wait_until(lambda: not any(map(is_running, pids)))


@pytest.mark.parametrize(
    ("words", "status"), [("--claim true", 2), ("--rank 0 true", 2), ("no-such-program", 127)]
)
def test_bad_usage_starts_nothing(words, status):
    assert_refused(cpuenv(*SPAWN[1:], *words.split(), status=status), "error")


@pytest.mark.parametrize(
    "launcher",
    [[*SPAWN, "python"], [*LOCAL, "--no-python", CPUENV, "run", "python"], [*SPAWN[:-1], *LOCAL]],
    ids=["spawn", "inside torchrun", "around torchrun"],
)
def test_the_example_trains_with_ddp(launcher):
    out = run(*launcher, *TRAIN, env={"GLOO_SOCKET_IFNAME": "lo"}).stdout
    assert trained_on(out) == show("--trainers", "2")["plan"]["slices"]


@pytest.mark.slow
def test_ray_train_workers_take_their_slices(tmp_path):
    pytest.importorskip("ray.train.torch", reason="optional: pip install 'ray[train]'")
    code = f"""
        import os, cpuenv, ray
        from ray.train import RunConfig, ScalingConfig
        from ray.train.torch import TorchTrainer

        def train():
            plan = cpuenv.apply()
            with open(f"{tmp_path}/{{plan.rank}}", "w") as file:
                file.write(str(sorted(os.sched_getaffinity(0))))

        ray.init(num_cpus=4, include_dashboard=False, _node_ip_address="127.0.0.1")
        storage = RunConfig(storage_path="{tmp_path}/results")
        TorchTrainer(train, scaling_config=ScalingConfig(num_workers=2), run_config=storage).fit()
    """
    # In a network namespace of its own, Ray can reach nothing but loopback.
    alone = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    env = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    python(code, under=alone, env=env | {"GLOO_SOCKET_IFNAME": "lo"}, timeout=300)
    slices = show("--trainers", "2")["plan"]["slices"]
    assert [(tmp_path / rank).read_text() for rank in "01"] == list(map(str, slices))
