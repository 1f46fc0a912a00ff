"""--threads auto in real processes. Their clocks are made up, so load cannot sway the choice."""

import json
import sys

import pytest
from emulated import JOBS, boot, needs_emulator
from support import CPUENV, MASK, TORCHRUN, TRAIN, cpuenv, json_lines, needs_two_cpus, python, run

pytestmark = needs_two_cpus
TWO = ["--cpus", f"{MASK[0]},{MASK[1]}"]
AUTO = [CPUENV, "run", "-q", *TWO, "--threads", "auto"]
PLANTED = [sys.executable, JOBS / "planted.py"]


def planted(*words, under=AUTO):
    done = run(*under, *PLANTED, *words)
    seen = json.loads(done.stdout)
    assert seen["is_whole"]
    return seen, done.stderr


@pytest.mark.parametrize(("kind", "best"), [("optimizer", 1), ("loader", 2)])
def test_it_settles_and_says_how_to_fix_that(kind, best):
    seen, said = planted(kind, best)
    assert (seen["tried"], seen["last"]) == ([1, 2], best)
    [line] = said.splitlines()
    assert line.endswith(f"; --threads {best} fixes that")
    assert "1.50 times as fast" in line or best == 2


def test_through_apply():
    seen, _ = planted("optimizer", 1, "apply", under=["taskset", "-c", TWO[1]])
    assert seen["last"] == 1


@pytest.mark.parametrize(("twist", "last"), [("own count", 2), ("late count", 3)])
def test_the_jobs_own_count_is_left_alone(twist, last):
    seen, said = planted("optimizer", 1, twist)
    assert (seen["last"], "own thread count" in said) == (last, True)
    assert twist == "late count" or seen["tried"] == [2]


def test_without_steps_it_says_so_once():
    code = "import subprocess, sys; subprocess.run([sys.executable, '-c', 'pass'])"
    assert python(code, under=AUTO).stderr.count("saw no steps") == 1


def test_nothing_of_it_loads_unless_asked():
    code = "import sys, torch; print([n for n in sys.modules if 'cpuenv.steps' in n])"
    assert python(code, under=[CPUENV, "run"]).stdout == "[]\n"


def test_a_forked_process_that_would_hang_is_left_alone():
    code = """
        import os, torch
        layer = torch.nn.Linear(512, 512)
        optimizer = torch.optim.SGD(layer.parameters())

        def train():
            for _ in range(30):
                layer(torch.ones(512, 512)).sum().backward()
                optimizer.step()

        train()
        if os.fork():
            os._exit(os.wait()[1] != 0)
        train()
        print(torch.get_num_threads())
    """
    assert python(code, under=AUTO).stdout == "1\n"


@pytest.mark.frameworks
def test_tune_scores_an_endless_torch_job_without_a_metric():
    code = "import torch, time\noptimizer = torch.optim.SGD([torch.zeros(1)])\n"
    code += "while True: time.sleep(0.02); optimizer.step()"
    fixed = "--threads 1 --malloc system --wait auto --bind off --loaders 0 --cpu0 use"
    done = cpuenv("tune", "--json", "--budget", 100, *fixed.split(), sys.executable, "-c", code)
    result = json.loads(done.stdout)
    assert (result["score"], result["complete"]) == ("step rate", True)


BOOSTING = """
    import sys, time, numpy, threadpoolctl
    from {module} import {model} as Model

    now, counts = [0.0], []

    def clock():
        counts.append(max(p["num_threads"] for p in pools.select(user_api="openmp").info()))
        now[0] += 0.1 * counts[-1]
        return now[0]

    data = numpy.random.default_rng(0).normal(size=(500, 5))
    pools = threadpoolctl.ThreadpoolController()
    time.perf_counter = clock
    Model(n_estimators=200, verbosity=0, {more}).fit(data, data[:, 0])
    print(counts[-1])
"""


@pytest.mark.frameworks
@pytest.mark.parametrize("name", ["lightgbm LGBMRegressor", "xgboost XGBRegressor"])
@pytest.mark.parametrize(
    ("more", "words"), [("", "settled on 1 thread"), ("n_jobs=2", "own thread")]
)
def test_boosting_rounds_are_steps(name, more, words):
    module, model = name.split()
    assert (
        words in python(BOOSTING.format(module=module, model=model, more=more), under=AUTO).stderr
    )


@pytest.mark.slow
@pytest.mark.manycore
@needs_emulator
def test_a_planted_optimum_on_16_cpus():
    auto, job = "cpuenv run -q --threads auto", f"python -W ignore {JOBS}/planted.py loader"
    ranks = f"GLOO_SOCKET_IFNAME=lo {auto} --trainers 2 --spawn"
    out = boot({"alone": f"{auto} -- {job} 4", "ranks": f"{ranks} -- {job} 2"})
    [seen] = json_lines(out["alone"])
    assert (seen["last"], seen["child"]) == (4, 15)
    assert seen["cpus"] in ([1, 2, 4, 6], [8, 10, 12, 14])
    assert [each["last"] for each in json_lines(out["ranks"])] == [2, 2]


COMPILED = """
import time, torch
graphs = []
def backend(graph, inputs): return graphs.append(graph) or graph.forward
model = torch.nn.Linear(8, 8)
optimizer = torch.optim.SGD(model.parameters())
compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=False)
for step in range(200):
    (model if step < {eager} else compiled)(torch.ones(1 + step % 6, 8)).sum().backward()
    time.sleep(0.011)
    optimizer.step()
print(len(graphs))
"""


@needs_two_cpus
@pytest.mark.parametrize("eager", [0, 20])
@pytest.mark.frameworks
def test_compiled_code_is_not_compiled_again(eager):
    done = python(COMPILED.format(eager=eager), under=[CPUENV, "run", "-q", "--threads", "auto"])
    assert done.stdout == "6\n"
    assert done.stderr.count("`cpuenv tune`") == 1
    assert "saw no steps" not in done.stderr


def test_a_launcher_does_not_say_that_it_saw_no_steps():
    torchrun = [*TORCHRUN, "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"]
    assert "saw no" not in run(CPUENV, "run", "--threads", "auto", *torchrun, *TRAIN).stderr
