"""Placement on a real kernel with 16 CPUs. Every mask here is read from that kernel."""

import functools
import json

import pytest
from emulated import JOBS, RUNTIMES, boot, in_cgroup, needs_emulator, quarters
from machines import with_gpus, write
from support import PROJECT, REPORT, compile_c, json_lines, needs

from cpuenv.cpulist import parse_list

pytestmark = [pytest.mark.manycore, needs_emulator]
slow = pytest.mark.slow
ALL_BUT_0 = list(range(1, 16))
RANKS = "for r in 0 1 2 3; do LOCAL_RANK=$r LOCAL_WORLD_SIZE=4 {job} & done; wait"
SCENARIOS = {
    "spawn": "cpuenv run -q --trainers 4 --spawn -- {job} children",
    "ranked": f"cpuenv run -q --trainers 4 -- sh -c '{RANKS}'",
    "replanned": f"cpuenv run -q -- sh -c '{RANKS}'",
    "unranked": "cpuenv run -q --trainers 4 -- {job} children",
    "alone": "cpuenv run -q -- {job} children",
    "early": "{job} apply children",
    "late": "PYTHONWARNINGS=ignore {job} late apply children",
}
QUICK = {
    ("intel", "split"): ["early", "late"],
    ("llvm", "split"): ["ranked"],
    ("gnu", "split"): ["spawn"],
}
CASES = [
    pytest.param(
        runtime, siblings, name, marks=[] if name in QUICK.get((runtime, siblings), ()) else slow
    )
    for siblings in ("split", "adjacent")
    for runtime in RUNTIMES
    for name in SCENARIOS
]


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    probe, source = tmp_path_factory.mktemp("probe") / "probe", (JOBS / "probe.c").read_text()
    compile_c(source, probe, "-fopenmp")
    compile_c(source, f"{probe}.so", "-fopenmp", "-shared", "-fPIC")
    return f"python {JOBS}/placed.py {probe}"


@pytest.fixture(scope="module")
def outputs(job, request):
    """Boot once for each numbering, with the cases that were selected."""
    items = [item for item in request.session.items if item.originalname == "test_placement"]

    @functools.cache
    def outputs(siblings):
        commands = {}
        for case in (item.callspec.params for item in items):
            if case["siblings"] == siblings:
                library = RUNTIMES[case["runtime"]]
                preload = f"export LD_PRELOAD={library}; " if library else ""
                commands[f"{case['runtime']} {case['name']}"] = preload + SCENARIOS[
                    case["name"]
                ].format(job=job)
        return boot(commands, siblings)

    return outputs


def trainers_in(output):
    assert all(line.startswith("{") for line in output.splitlines()), output
    return sorted(json_lines(output), key=lambda report: (report["rank"] or "", report["start"]))


def check(output, slices, threads):
    reports = trainers_in(output)
    assert [report["start"] for report in reports] == slices
    for report, cpus in zip(reports, slices):
        assert len(report["team"]) == threads
        bound = [mask[0] for mask in report["team"] if mask != cpus]
        assert all(mask == cpus or (len(mask) == 1 and mask[0] in cpus) for mask in report["team"])
        assert len(set(bound)) == len(bound), "threads are stacked"
        assert report["main"] == cpus
        for kind, masks in report["children"].items():
            assert masks == [cpus] * len(masks), kind
    return reports


@pytest.mark.parametrize(("runtime", "siblings", "name"), CASES)
def test_placement(runtime, siblings, name, outputs):
    slices, memory = {
        "unranked": ([ALL_BUT_0], ["default"]),
        "alone": ([ALL_BUT_0], ["default"]),
        "early": (quarters(siblings)[2:3], ["prefer:1"]),
        "late": (quarters(siblings)[2:3], ["prefer:1"]),
    }.get(name, (quarters(siblings), ["prefer:0", "prefer:0", "prefer:1", "prefer:1"]))
    reports = check(outputs(siblings)[f"{runtime} {name}"], slices, 15 if name == "alone" else 3)
    assert [report["memory"] for report in reports] == memory
    if runtime == "intel" and name not in ("unranked", "late"):
        assert all(len(mask) == 1 for report in reports for mask in report["team"])


@slow
def test_real_cgroups_and_claims(job):
    hold = "grep Cpus_allowed_list /proc/self/status >>/tmp/held; exec sleep 900"
    claim = f"cpuenv run -q --claim --trainers $size -- sh -c '{hold}' &"
    await_it = "n=$((n+1)); until [ $(wc -l </tmp/held) = $n ]; do sleep 1; done"
    out = boot(
        {
            "cpuset": in_cgroup("set", cpuset_cpus="4-11")
            + f"LD_PRELOAD={RUNTIMES['intel']} cpuenv run -q --trainers 2 --spawn -- {job}",
            "quota": in_cgroup("quota", cpu_max="650000 100000")
            + f"cpuenv run -q --trainers 2 -- {job}",
            "namespace": in_cgroup("inner", cpu_max="300000 100000")
            + "unshare -C cpuenv show --json",
            "claims": f">/tmp/held; for size in 3 4 8; do {claim} {await_it}; done; cat /tmp/held",
        }
    )
    check(out["cpuset"], [[4, 5, 6, 7], [8, 9, 10, 11]], 4)
    check(out["quota"], [ALL_BUT_0], 3)
    assert json.loads(out["namespace"])["machine"]["quota"] == 3
    assert out["claims"].split()[1::2] == ["1-5", "8-11", "6-7"]


@slow
@needs("mpirun")
def test_real_mpirun(job):
    mpirun = "mpirun --allow-run-as-root --mca plm_rsh_agent false"
    out = boot(
        {
            "cores": f"{mpirun} -n 2 cpuenv run -q -- {job}",
            "sockets": f"{mpirun} -n 4 cpuenv run -q -- {job}",
            "none": f"{mpirun} -n 4 --bind-to none cpuenv run -q -- {job}",
            "around": f"cpuenv run -q --trainers 4 -- {mpirun} -n 4 {job}",
        }
    )
    check(out["cores"], [[0, 1], [2, 3]], 2)
    first, second = trainers_in(out["sockets"])[::2]
    assert (first["team"], second["team"]) == ([ALL_BUT_0[:7]] * 3, [ALL_BUT_0[7:]] * 4)
    check(out["none"], quarters("adjacent"), 3)
    check(out["around"], quarters("adjacent"), 3)


@slow
@needs("srun")
def test_real_srun(job):
    srun = "srun --immediate=20"
    out = boot(
        {
            "start": f"{JOBS}/slurm.sh >/dev/null 2>&1",
            "default": f"{srun} -n 4 -c 4 cpuenv run -q -- {job}",
            "bound": f"{srun} -n 4 -c 4 --cpu-bind=cores -m block:block cpuenv run -q -- {job}",
            "none": f"{srun} -n 4 -c 4 --cpu-bind=none cpuenv run -q -- {job}",
            "one task": f"{srun} -n 1 -c 16 cpuenv run -q --trainers 4 --spawn -- {job}",
        }
    )
    by_default = [cpu for report in trainers_in(out["default"]) for cpu in report["start"]]
    assert sorted(by_default) == ALL_BUT_0
    bound = trainers_in(out["bound"])
    assert [report["start"] for report in bound] == quarters("adjacent")
    assert [len(report["team"]) for report in bound] == [3, 4, 4, 4]
    check(out["none"], quarters("adjacent"), 3)
    check(out["one task"], quarters("adjacent"), 3)


@slow
@pytest.mark.parametrize("runtime", RUNTIMES)
def test_real_torch_and_its_loader_workers(runtime):
    run = f"LD_PRELOAD={RUNTIMES[runtime]} cpuenv run -q --trainers 2 --rank 1"
    job = f"python -W ignore {JOBS}/loading.py fork"
    out = boot({"shared": f"{run} -- {job}", "own": f"{run} --loaders 2 -- {job}"})
    [shared], [own] = json_lines(out["shared"]), json_lines(out["own"])
    assert (shared["threads"], shared["cpus"], shared["worker"]["cpus"]) == (
        7,
        *[ALL_BUT_0[7:]] * 2,
    )
    assert (own["threads"], own["cpus"], own["worker"]["cpus"]) == (5, ALL_BUT_0[7:13], [14, 15])


@slow
@needs("srun")
def test_slurm_without_confinement(job):
    out = boot(
        {
            "start": f"TASK_PLUGIN=task/none {JOBS}/slurm.sh >/dev/null 2>&1",
            "one": f"srun --immediate=20 -n 1 -c 4 cpuenv run -q -- {job}",
            "two": f"srun --immediate=20 -n 2 -c 2 cpuenv run -q -- {job}",
            "around": f"cpuenv run -q -- srun --immediate=20 -n 1 -c 6 {job}",
        }
    )
    check(out["one"], [ALL_BUT_0], 4)
    check(out["two"], [ALL_BUT_0[:7], ALL_BUT_0[7:]], 2)
    check(out["around"], [ALL_BUT_0], 6)


@slow
@needs("sbatch")
def test_the_manuals_batch_script_on_one_node(tmp_path):
    script = (PROJECT / "docs/clusters.md").read_text().split("```")[1].removeprefix("sh\n")
    script = script.replace("#SBATCH --gpus-per-node=4\n", "").replace("cpuenv run", "cpuenv check")
    (tmp_path / "job.sh").write_text(script)
    (tmp_path / "train.py").write_text(REPORT)
    sbatch = "sbatch --wait --nodes 1 --cpus-per-task 16 --output log job.sh"
    out = boot(
        {"start": f"{JOBS}/slurm.sh >/dev/null 2>&1", "job": f"cd {tmp_path}; {sbatch}; cat log"}
    )
    ranks = sorted(json_lines(out["job"]), key=lambda seen: seen["env"]["RANK"])
    assert [seen["cpus"] for seen in ranks] == quarters("adjacent"), out
    assert "The plan held." in out["job"]


@slow
def test_pools_inside_ranks_and_inside_pools():
    job = f"python {JOBS}/sharing.py"
    fresh = "cd $(mktemp -d); "
    joblib = "python -c 'import joblib; print(joblib.effective_n_jobs(-1))'"
    out = boot(
        {
            "nested": f"{fresh}cpuenv run -q -- {job} nested fork",
            "spawn": f"{fresh}cpuenv run -q --trainers 2 --spawn -- {job} executor fork",
            "late": f"{fresh}cpuenv run -q -- {job} ranks fork",
            "quota": "echo +cpu >/sys/fs/cgroup/cgroup.subtree_control; "
            + in_cgroup("inner", cpu_max="200000 100000")
            + f"cpuenv run -q -- {joblib}",
        }
    )
    assert json.loads(out["nested"])["seen"] == [[3, 3], [3, 3]]
    assert [each["seen"] for each in json_lines(out["spawn"])] == [[[7], [3, 3], [1] * 4, [7]]] * 2
    assert json.loads(out["late"])["seen"] == [
        {"cpus": cpus, "threads": 7, "pool": [3, 3]} for cpus in (ALL_BUT_0[:7], ALL_BUT_0[7:])
    ]
    assert out["quota"] == "2\n"


@slow
def test_ranks_beside_stand_in_gpus(job, tmp_path):
    write(tmp_path, with_gpus([1, 1, 1, 0], {"README": "four GPUs"}))
    mounts = "; ".join(
        f"mount --bind {tmp_path}/{f} /{f}" for f in ("proc/driver", "sys/bus/pci/devices")
    )
    ranks = "for r in 0 1 2 3; do {} LOCAL_RANK=$r LOCAL_WORLD_SIZE=4 {} & done; wait"
    own, hold = "CUDA_VISIBLE_DEVICES=$r", f"{job} >/tmp/r$r; exec sleep 900"
    claim = f'{own} RANK=$r cpuenv run -q --trainers 4 --claim -- sh -c "{hold}" >/dev/null 2>&1 &'
    out = boot(
        {
            "mount": mounts,
            "spawn": f"cpuenv run -q --trainers 4 --spawn -- {job}",
            "ranked": f"cpuenv run -q -- sh -c '{ranks.format('', job)}'",
            "own": ranks.format(own, f"cpuenv run -q -- {job}"),
            "claim": f"for r in 3 1 2 0; do {claim} until [ -s /tmp/r$r ]; do sleep 1; done;"
            " done; cat /tmp/r?",
        }
    )
    slices = [[8, 9], [10, 11], [12, 13, 14, 15], ALL_BUT_0[:7]]
    memory = ["prefer:1"] * 3 + ["prefer:0"]
    for name in "spawn", "ranked", "own":
        assert [report["memory"] for report in check(out[name], slices, 2)] == memory
    claimed = json_lines(out["claim"])
    assert [(report["start"], report["memory"]) for report in claimed] == list(zip(slices, memory))


@slow
def test_sweeps_with_stand_in_gpus_and_a_memory_limit(tmp_path):
    write(tmp_path, with_gpus([1, 0, 0, 1], {"README": "four GPUs"}))
    mounts = (f"mount --bind {tmp_path}/{f} /{f}" for f in ("proc/driver", "sys/bus/pci/devices"))
    report = "echo $CUDA_VISIBLE_DEVICES $OMP_NUM_THREADS $(taskset -cp $$ | cut -d: -f2); sleep 3"
    # mkdir fails if another command has that GPU or CPU.
    mask = "mask=0x$(taskset -p $$ | cut -d' ' -f6)"
    cpus = "$(for n in {0..15}; do (( mask >> n & 1 )) && echo $n; done)"
    alone = f'{mask}; own="gpu$CUDA_VISIBLE_DEVICES {cpus}"; mkdir $own && sleep 1 && rmdir $own'
    large = "python -c \"import time; x = b'x' * (200 << 20); time.sleep(8)\""
    write(tmp_path, {"report": report, "alone": alone, "large": large})

    def sweep(name, count, flags):
        return f'yes "$(cat {tmp_path}/{name})" | head -{count} | cpuenv sweep --json {flags}'

    in_tmp = "cd $(mktemp -d); "
    out = boot(
        {
            "mount": "; ".join(mounts),
            "one each": f"{in_tmp}{sweep('report', 12, '-q')} && cat */*.log",
            "two each": f"{in_tmp}{sweep('report', 8, '-q --trainers 8')} && cat */*.log",
            "two GPUs": f"{in_tmp}{sweep('report', 2, '-q --trainers 2')} && cat */*.log",
            "two sweeps": f"{in_tmp}{sweep('alone', 8, '-q')} &"
            f" {sweep('alone', 8, '-q --cpus 2-13')}; wait",
            "memory": in_tmp
            + "echo +memory >/sys/fs/cgroup/cgroup.subtree_control; "
            + in_cgroup("small", memory_max="560M")
            + sweep("large", 8, "--gpus off"),
        }
    )
    for name, each, sharers in ("one each", 1, 3), ("two each", 1, 2), ("two GPUs", 2, 1):
        seen = [line.split() for line in out[name].splitlines()[1:]]
        gpus = [gpu for listed, _, _ in seen for gpu in listed.split(",")]
        assert (set(gpus), len(gpus)) == (set("0123"), each * len(seen)), out[name]
        assert len(gpus) == 4 * sharers
        assert name == "one each" or {gpus.count(gpu) for gpu in gpus} == {sharers}
        assert len({(threads, len(parse_list(cpus))) for _, threads, cpus in seen}) == 1
        for listed, _, cpus in seen:
            nodes = {int(gpu in "03") for gpu in listed.split(",")}
            assert {cpu // 8 for cpu in parse_list(cpus)} == nodes, out[name]
    for name, count in ("two sweeps", 16), ("memory", 8):
        statuses = [job["status"] for each in json_lines(out[name]) for job in each["jobs"]]
        assert statuses == [0] * count, out[name]
    assert "waiting for memory" in out["memory"]


@slow
def test_a_denied_memory_policy_keeps_the_binding(job, tmp_path):
    deny = compile_c((JOBS / "deny_mempolicy.c").read_text(), tmp_path / "deny")
    rank = f"LD_PRELOAD={RUNTIMES['intel']} {deny} cpuenv run -q --trainers 2 --rank 1"
    out = boot({"run": f"{rank} -- {job}", "show": f"{deny} cpuenv show --trainers 2"})
    [report] = check(out["run"], [ALL_BUT_0[7:]], 7)
    assert (report["memory"], {len(mask) for mask in report["team"]}) == ("default", {1})
    assert "set_mempolicy is denied" in out["show"]


@slow
def test_dask_lightning_and_joblib_count_as_without_cpuenv():
    pytest.importorskip("distributed")
    job, rank = f"python {JOBS}/counting.py", "env LOCAL_RANK={} LOCAL_WORLD_SIZE=2"
    out = boot(
        {
            "bare": f"{job} dask joblib",
            "run": f"cpuenv run -q -- {job} dask joblib",
            "rank": f"cpuenv run -q -- {rank.format(0)} {job} lightning",
        }
    )
    assert json.loads(out["run"]) == json.loads(out["bare"])
    assert json.loads(out["run"])["joblib"] == 8
    assert json.loads(out["run"])["dask"][:2] == [4, 4]
    assert json.loads(out["rank"]) in ({"lightning": 6}, {"lightning": 7})


@slow
def test_auto_follows_a_resized_quota_and_check_says_that_a_fixed_count_does_not():
    start = "echo +cpu >/sys/fs/cgroup/cgroup.subtree_control; "
    job = f"python {JOBS}/resized.py"
    out = boot(
        {
            "auto": start
            + in_cgroup("a", cpu_max="100000")
            + f"cpuenv run --threads auto {job} a 2000",
            "fixed": in_cgroup("b", cpu_max="100000") + f"cpuenv check -q {job} b 40",
        }
    )
    assert "counts 1 4" in out["auto"]
    assert "counts 1 1" in out["fixed"]
    assert "a fixed count does not follow" in out["fixed"]
