import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from machines import CPU, cgroup1, cgroup2, files_for, machine_of, plan_of, server, uniform_cores

from cpuenv.cpulist import format_list
from cpuenv.topology.machine import index_of

HYBRID = files_for(uniform_cores(6, 2) + [[cpu] for cpu in range(12, 20)]) | {
    "sys/devices/cpu_core/cpus": "0-11"
}


def lists(plan):
    return [format_list(cpus) for cpus in plan.slices]


def is_whole(groups, slices):
    owner = index_of(slices)
    return all(len({owner[cpu] for cpu in group if cpu in owner}) <= 1 for group in groups)


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize(
    ("shape", "trainers", "exported", "threads", "cpus"),
    [
        ((2, 8, 2), 1, 32, 31, "1-31"),
        ((2, 8, 2), 4, 8, 7, "1-31"),
        ((2, 8, 2), 24, 1, 1, "1-31"),
        ((2, 4, 2), 4, 4, 3, "1-15"),
        ((2, 6, 1), 2, 6, 5, "1-11"),
        ((1, 50, 1), 8, 6, 6, "1-49"),
        ((1, 4, 1), 4, 1, 1, "0-3"),
        ((1, 2, 1), 1, 2, 2, "0-1"),
    ],
)
def test_counts_and_cpu0(shape, split, trainers, exported, threads, cpus):
    files = server(*shape, split)
    plan = plan_of(files, trainers=trainers)
    assert (plan.threads, format_list(plan.cpus)) == (threads, cpus)
    env = plan_of(files, trainers=trainers, pins=False).env
    assert env["OMP_NUM_THREADS"] == env["MKL_NUM_THREADS"] == str(exported)
    assert env["KMP_AFFINITY"] == f"granularity=fine,compact,{shape[2] - 1},0"
    assert env["OMP_DYNAMIC"] == "FALSE"


@pytest.mark.parametrize(
    ("cpus", "limits", "threads"),
    [
        (16, cgroup2("/", {"": "100000 100000"}), 1),
        (96, cgroup1(765000), 7),
        (96, cgroup1(50000), 1),
    ],
)
def test_quota_lowers_the_count_but_not_the_mask(cpus, limits, threads):
    plan = plan_of(server(1, cpus, 1) | limits, {"KMP_AFFINITY": "compact"}, cpu0="use")
    assert (plan.threads, plan.cpus) == (threads, list(range(cpus)))
    assert plan.env["KMP_AFFINITY"] == "none"
    assert plan.env["NUMBA_NUM_THREADS"] == str(threads)


@pytest.mark.parametrize(
    ("files", "options", "expected"),
    [
        (server(2, 64, 1, mask=range(64, 128)), {"trainers": 2}, ["64-95", "96-127"]),
        (server(2, 8, 2), {"trainers": 4}, ["1-7", "8-15", "16-23", "24-31"]),
        (server(2, 4, 2, True), {"trainers": 2}, ["1-3,8-11", "4-7,12-15"]),
        (server(1, 8, 1), {"trainers": 2, "cpus": [2, 3, 6, 7]}, ["2-3", "6-7"]),
        (server(2, 8, 1), {"trainers": 3, "cpu0": "use"}, ["0-4", "5-7,13-15", "8-12"]),
        (server(1, 2, 1), {"trainers": 3}, ["0-1"] * 3),
        (HYBRID, {"trainers": 2, "cores": "fast"}, ["1-5", "6-11"]),
    ],
)
def test_slices(files, options, expected):
    assert lists(plan_of(files, **options)) == expected


def test_physical_cores_keep_their_siblings():
    plan = plan_of(server(2, 8, 2), trainers=4, cores="physical")
    assert (plan.threads, plan.cpus) == (4, list(range(1, 32)))
    assert plan_of(HYBRID, cores="fast").threads == 6


def test_unequal_cores_stay_whole_if_they_can():
    plan = plan_of(HYBRID, trainers=4, cpu0="use")
    assert list(map(len, plan.slices)) == [5] * 4
    assert is_whole(machine_of(HYBRID).cores, plan.slices)


def test_asked_for_threads_decide_about_cpu0():
    assert plan_of(server(1, 2, 1), threads=1).cpus == [1]
    assert plan_of(server(1, 8, 1), threads=8).cpus == list(range(8))


@pytest.mark.parametrize("options", [{"cpu0": "avoid"}, {"cpus": [0, 5]}])
def test_impossible_cpus_name_the_allowed_ones(options):
    with pytest.raises(ValueError, match=r"allowed CPUs (are )?0$"):
        plan_of(server(1, 8, 1, mask=[0]), **options)


@pytest.mark.parametrize(
    ("options", "warns"),
    [({"bind": "off"}, False), ({"trainers": 9}, True), ({"threads": 9}, True)],
)
def test_binds_nothing(options, warns):
    plan = plan_of(server(1, 8, 1), **options)
    assert (plan.env["KMP_AFFINITY"], bool(plan.warnings)) == ("none", warns)


def test_isolated_cpus_get_a_warning():
    assert "isolated CPUs 6-7" in plan_of(server(1, 8, 1) | {f"{CPU}/isolated": "6-7"}).warnings[0]


def test_inherited_variables_cannot_outrank_the_plan():
    removed = ["OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "BLIS_JC_NT", "OMP_THREAD_LIMIT"]
    environ = dict.fromkeys([*removed, "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"], "2")
    plan = plan_of(server(1, 8, 1), environ | {"NUMEXPR_MAX_THREADS": "4"})
    assert plan.unset == removed
    assert plan.env["OPENBLAS_NUM_THREADS"] == plan.env["NUMBA_NUM_THREADS"] == "7"
    assert plan.env["NUMEXPR_NUM_THREADS"] == "4"
    assert all(name in " ".join(plan.notes) for name in removed)


@st.composite
def ragged_machines(draw):
    sockets, l3_each, cores_each = (draw(st.integers(1, most)) for most in (3, 3, 4))
    cores = uniform_cores(
        sockets * l3_each * cores_each, draw(st.sampled_from([1, 2, 4])), draw(st.booleans())
    )
    cpus = {cpu for core in cores for cpu in core}
    mask = cpus - draw(st.sets(st.sampled_from(sorted(cpus)))) or cpus
    files = files_for(cores, sockets, l3_groups=sockets * l3_each, mask=mask)
    quota = draw(st.none() | st.integers(10_000, 4_000_000))
    return files | (cgroup1(quota) if quota else {})


@settings(max_examples=500)
@given(
    ragged_machines(),
    st.integers(1, 20),
    st.sampled_from(["logical", "physical"]),
    st.sampled_from(["auto", "use"]),
)
def test_slices_are_disjoint_and_large_enough(files, trainers, cores, cpu0):
    machine, plan = machine_of(files), plan_of(files, trainers=trainers, cores=cores, cpu0=cpu0)
    assert set(machine.allowed) - {0} <= set(plan.cpus) <= set(machine.allowed)
    core_of = index_of(machine.cores)

    def count(cpus):
        return len(cpus) if cores == "logical" else len({core_of[cpu] for cpu in cpus})

    assert plan.threads == max(1, min(count(plan.cpus), int(machine.quota or 999)) // trainers)
    assert len(plan.slices) == trainers
    assert all(count(cpus) >= plan.threads and set(cpus) <= set(plan.cpus) for cpus in plan.slices)
    if trainers <= len(plan.cpus):
        assert sum(map(len, plan.slices)) == len(index_of(plan.slices))
    assert plan_of(files, trainers=trainers, cores=cores, cpu0=cpu0, rank=0).slices == plan.slices


@settings(max_examples=300)
@given(st.data(), st.integers(1, 4), st.integers(1, 4), st.integers(1, 4), st.booleans())
def test_even_numbers_keep_everything_whole(data, nodes, l3_each, cores_each, split):
    total = nodes * l3_each * cores_each
    trainers = data.draw(st.sampled_from([n for n in range(1, total + 1) if total % n == 0]))
    files = server(nodes, l3_each * cores_each, 2, split, l3_groups=nodes * l3_each)
    machine, plan = machine_of(files), plan_of(files, trainers=trainers)
    assert is_whole(machine.cores, plan.slices)
    for groups in machine.numa_nodes, machine.l3_groups:
        if trainers % len(groups) == 0:
            assert is_whole(plan.slices, groups)
        elif len(groups) % trainers == 0 and (trainers % nodes == 0 or nodes % trainers == 0):
            assert is_whole(groups, plan.slices)
