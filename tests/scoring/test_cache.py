from concurrent.futures import ThreadPoolExecutor

from pytest_vlmcomp.scoring.cache import ScoreCache
from pytest_vlmcomp.scoring.scorer import Score


def scores(prefix, count):
    return {f"{prefix}{n}": Score(((0.123456, n / 3),), {"replies": ["é"]}) for n in range(count)}


def test_scores_come_back_exactly(tmp_path):
    ScoreCache(tmp_path).put(scores("a", 5))
    assert ScoreCache(tmp_path).get([*scores("a", 5), "other"]) == scores("a", 5)


def test_a_changed_digit_is_noticed(tmp_path):
    cache = ScoreCache(tmp_path)
    cache.put(scores("a", 5))
    cache.close()
    cache.path.write_bytes(cache.path.read_bytes().replace(b"0.123456", b"0.923456", 1))
    assert len(cache.get(scores("a", 5))) == 4
    assert "Damaged" in cache.problem


def test_a_full_disk_turns_the_cache_off_with_a_message(tmp_path):
    cache = ScoreCache(tmp_path)
    cache.put(scores("a", 5))
    cache._connect().execute("PRAGMA max_page_count = 1")
    cache.put(scores("b", 2000))
    assert "disk is full" in cache.problem
    assert ScoreCache(tmp_path).get(scores("a", 5) | scores("b", 2000)) == scores("a", 5)


def test_the_size_is_bounded_and_the_oldest_go_first(tmp_path):
    cache = ScoreCache(tmp_path, megabytes=0.25)
    for batch in range(100):
        cache.put(scores(f"{batch}-", 64))
    assert cache.path.stat().st_size < 0.3 * 2**20
    assert not cache.get(scores("0-", 64))
    assert len(cache.get(scores("99-", 64))) == 64


def test_runs_can_share_it(tmp_path):
    def run(name):
        cache = ScoreCache(tmp_path)
        for batch in range(10):
            cache.put(scores(f"{name}{batch}-", 10))
            assert len(cache.get(scores(f"{name}{batch}-", 10))) == 10
        return cache.problem

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(run, "abc")) == [None] * 3
