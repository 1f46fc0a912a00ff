"""Real frameworks, on loopback. `make test-frameworks` installs them."""

import sys

import pytest
from emulated import JOBS
from support import CPUENV, MASK, REPORT, json_lines, needs_two_cpus, run

pytestmark = [pytest.mark.frameworks, needs_two_cpus]
RUN = [CPUENV, "run", "-q", "--cpus", f"{MASK[0]},{MASK[1]}"]
SPAWN = [*RUN, "--trainers", "2", "--spawn"]
LIGHTNING, ACCELERATE = (
    [sys.executable, JOBS / f"{name}_job.py"] for name in ("lightning", "accelerate")
)
OFFLINE = {"GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


def ranks(*command, env=None, **options):
    done = run(*command, env=OFFLINE | (env or {}), timeout=300, **options)
    assert "cpuenv: warning" not in done.stderr
    return sorted(json_lines(done.stdout), key=lambda seen: seen["rank"]), done.stderr


@pytest.mark.parametrize(
    "job",
    [
        [*LIGHTNING, "trainer", "ddp"],
        [*LIGHTNING, "trainer", "ddp_spawn"],
        [*LIGHTNING, "fabric", "ddp_fork"],
        [*SPAWN, *ACCELERATE],
    ],
    ids=["ddp", "ddp_spawn", "fabric", "accelerate"],
)
def test_each_rank_gets_the_same_batches_with_watch(job, tmp_path):
    (plain, _), (watched, said) = (ranks(*job, *more, cwd=tmp_path) for more in ([], ["watch"]))
    assert [len(seen["batches"]) for seen in plain] == [4, 4]
    assert [seen["batches"] for seen in watched] == [seen["batches"] for seen in plain]
    assert said.count(" 4 steps at") == 2


def test_ranks_are_pinned_behind_opentelemetry():
    rank = ["env", "LOCAL_RANK=1", "LOCAL_WORLD_SIZE=2", "OTEL_SDK_DISABLED=true"]
    done = run(*RUN, *rank, "opentelemetry-instrument", "python", "-c", REPORT)
    assert json_lines(done.stdout)[0]["cpus"] == [MASK[1]]
