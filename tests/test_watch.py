import itertools
import pickle

import pytest
from support import python

import cpuenv


@pytest.fixture
def clock(monkeypatch):
    """Time that passes only when the test says so."""
    now = [0.0]
    monkeypatch.setattr("time.perf_counter", lambda: now[0])
    return lambda seconds: now.__setitem__(0, now[0] + seconds)


def test_waiting_computing_stalls_and_epoch(clock, capfd):
    class Loader:
        def __len__(self):
            return 1000

        def __iter__(self):
            for n in itertools.count():
                clock(0.1 if n else 0)
                yield n

    for batch in cpuenv.watch(Loader()):
        if batch == 100:
            break
        clock(10.15 if batch == 49 else 0.05)
    err = capfd.readouterr().err
    assert "100 steps at 4.0 steps/s; an epoch takes about 4.2 min" in err
    assert "waiting for data 9.9 s (40%), computing 15.1 s (60%)" in err
    assert " in the loop at step 50\n" in err
    assert "longest stalls: 10." in err


def test_it_stands_in_for_the_loader():
    watched = cpuenv.watch([1, 2, 2])
    assert (len(watched), list(watched), list(watched), watched.count(2)) == (
        3,
        [1, 2, 2],
        [1, 2, 2],
        2,
    )
    endless = cpuenv.watch(itertools.count())
    assert list(itertools.islice(endless, 3)) == [0, 1, 2]
    assert not hasattr(endless, "__len__")
    assert list(cpuenv.watch([])) == []
    with pytest.raises(TypeError, match="iterable"):
        cpuenv.watch(3)
    with pytest.raises(ZeroDivisionError):
        list(cpuenv.watch(1 / n for n in (1, 0)))


def test_start_up_counts_from_the_start_of_the_process():
    done = python("import time; time.sleep(1.1); import cpuenv; list(cpuenv.watch('ab'))")
    seconds, unit = done.stderr.split("start-up took ")[1].split()[:2]
    assert (float(seconds) >= 1.1, unit) == (True, "s,")


def test_iterators_attributes_and_pickles():
    class Source:
        def __iter__(self):
            yield self.epoch

    source, generator = Source(), (n for n in range(3))
    watched = cpuenv.watch(source)
    watched.epoch = 5
    assert (source.epoch, list(watched), isinstance(watched, Source)) == (5, [5], True)
    watched = cpuenv.watch(generator)
    assert (next(watched), next(generator), list(watched), next(watched, None)) == (0, 1, [2], None)
    copy = pickle.loads(pickle.dumps(cpuenv.watch(range(4))))
    assert (list(copy), copy[2], 3 in copy, copy == range(4)) == ([0, 1, 2, 3], 2, True, True)


def test_a_last_batch_counts_although_the_loop_does_not_ask_again(capfd):
    batches = iter(cpuenv.watch(range(4)))
    assert [next(batches) for _ in range(4)] == [0, 1, 2, 3]
    del batches
    assert "watch: 4 steps at" in capfd.readouterr().err


def test_a_dataloader_can_be_rebuilt_pickled_and_draws_the_same_batches():
    done = python("""
        import copy, pickle, torch, cpuenv
        from torch.utils.data import DataLoader

        def draw(loader):
            torch.manual_seed(0)
            batches, between = iter(loader), torch.rand(1).item()
            return len(batches), between, [batch.tolist() for batch in batches]

        loader = DataLoader(range(12), batch_size=3, shuffle=True, num_workers=1)
        watched = cpuenv.watch(loader)
        watched.epoch = 5
        assert isinstance(watched, DataLoader) and loader.epoch == 5
        rebuilt = type(watched)(watched.dataset, batch_size=3, shuffle=True, num_workers=1)
        for each in watched, rebuilt, pickle.loads(pickle.dumps(watched)), copy.deepcopy(watched):
            assert draw(each) == draw(loader)
    """)
    assert done.stderr.count("watch: 4 steps at") == 4
