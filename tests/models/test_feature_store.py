"""The store on its own: limits, checks, damage, and writers that die or overlap."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from operator import eq

import pytest

from pytest_vlmcomp.models.feature_store import CHECKS, FeatureStore, TowerCache

WRITER = """
import itertools, pathlib, sys, time
from pytest_vlmcomp.models.feature_store import FeatureStore
store = FeatureStore(pathlib.Path(sys.argv[1]), 200)
for n in itertools.count():
    store.put({f"tower{(n + k) % 50}": bytes([(n + k) % 50]) * 300_000 for k in range(10)})
    print(store.notes, flush=True)
    time.sleep(0.005)
"""


@pytest.fixture
def run(tmp_path):
    """Each call is another run's view of the same file."""
    stores = []

    def run(megabytes=10, tower="tower"):
        stores.append(FeatureStore(tmp_path, megabytes))
        return TowerCache(stores[-1], tower, eq)

    yield run
    for store in stores:
        store.close()


def values(keys, size=300_000):
    return {str(key): bytes([int(key)]) * size for key in keys}


def recall(tower_cache, keys, size=300_000):
    return tower_cache.recall(map(str, keys), lambda sample: list(values(sample, size).values()))


def test_a_later_run_checks_a_few_of_each_earlier_runs_entries_once(run):
    first, computed = run(), []
    first.keep(values(range(10)))
    run().keep(values(range(10, 20)))

    def compute(keys):
        computed.extend(keys)
        return list(values(keys).values())

    assert first.recall(values(range(10)), compute) == values(range(10))
    assert not computed
    later = run()
    for keys in ([0], range(1, 15), range(15, 25)):
        assert later.recall(values(keys), compute) == values(set(keys) & set(range(20)))
    assert computed == ["0", "1", "10", "11"]
    assert later.store.take_usage() == {"reused_features": 20 - 2 * CHECKS}
    assert recall(run(tower="other"), range(20)) == {}


def test_a_mismatch_hands_out_nothing_stored_and_is_gone_by_the_next_run(run):
    run().keep(values(range(10)) | {"1": b"stale", "7": b"stale"})
    run(tower="other").keep(values([3]))
    tower_cache = run()
    assert recall(tower_cache, range(10)) == values([0, 1])
    assert "differed from what the model gives now" in tower_cache.store.notes[0]
    tower_cache.keep(values([5]))
    assert recall(tower_cache, range(10)) == recall(run(), range(10)) == {}
    assert recall(run(tower="other"), [3]) == values([3])


def test_a_check_that_was_interrupted_does_not_count(run):
    run().keep(dict.fromkeys("012345", b"stale"))
    tower_cache = run()
    with pytest.raises(ZeroDivisionError):
        tower_cache.recall("012345", lambda _: 1 / 0)
    assert b"stale" not in recall(tower_cache, range(6)).values()


def test_the_limit_holds_and_a_larger_benchmark_still_finds_its_first_part(run):
    run(2, "other").keep(values(range(5)))
    hits = []
    for _ in range(3):
        tower_cache = run(2)
        hits.append([])
        for key in range(20):
            if recall(tower_cache, [key]):
                hits[-1].append(key)
            else:
                tower_cache.keep(values([key]))
        assert tower_cache.store.path.stat().st_size <= 2 * 2**20
    assert hits == [[], list(range(6)), list(range(6))]


def test_a_damaged_entry_misses_and_is_replaced(run):
    tower_cache = run()
    tower_cache.keep(values(range(3), 100))
    with closing(sqlite3.connect(tower_cache.store.path)) as connection, connection:
        connection.execute("UPDATE entries SET value = zeroblob(100) WHERE key = 'tower1'")
    assert recall(tower_cache, range(3)) == values([0, 2], 100)
    tower_cache.keep(values([1], 100))
    assert recall(run(), range(3), 100) == values(range(3), 100)


@pytest.mark.parametrize("damage", [lambda data: b"?" * len(data), lambda data: data[:50_000]])
def test_a_damaged_file_costs_one_run_its_store(run, damage):
    first = run()
    first.keep(values(range(3)))
    first.store.path.write_bytes(damage(first.store.path.read_bytes()))
    second = run()
    assert recall(second, range(3)) == {}
    assert "went on without it" in second.store.notes[0]
    run().keep(values([1]))
    assert recall(run(), range(3)) == values([1])


def test_a_folder_that_cannot_be_made_is_a_note(tmp_path):
    (tmp_path / "file").touch()
    tower_cache = TowerCache(FeatureStore(tmp_path / "file" / "cache", 1), "tower", eq)
    tower_cache.keep(values([1]))
    assert not tower_cache.holds("1")
    assert len(tower_cache.store.notes) == 1


def test_writers_that_overlap_and_are_killed_leave_it_usable(run, tmp_path):
    command = [sys.executable, "-c", WRITER, tmp_path]
    writers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    try:
        notes = {writer.stdout.readline() for writer in writers for _ in range(3)}
    finally:
        for writer in writers:
            writer.kill()
            writer.communicate()
    tower_cache = run(200)
    found = recall(tower_cache, range(50))
    assert notes == {"[]\n"}
    assert len(found) >= 12
    assert found == values(found)
    tower_cache.keep(values([99]))
    assert tower_cache.holds("99")
    assert not tower_cache.store.notes
