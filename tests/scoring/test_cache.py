from concurrent.futures import ThreadPoolExecutor

from pytest_vlmcomp.scoring.cache import CHECKS, ScoreCache, agree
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
    cache.store.path.write_bytes(cache.store.path.read_bytes().replace(b"0.123456", b"0.923456", 1))
    assert len(cache.get(scores("a", 5))) == 4
    assert "Damaged" in cache.store.notes[0]


def test_a_full_disk_turns_the_cache_off_with_a_message(tmp_path):
    cache = ScoreCache(tmp_path)
    cache.put(scores("a", 5))
    cache.store._connect().execute("PRAGMA max_page_count = 1")
    cache.put(scores("b", 2000))
    assert "disk is full" in cache.store.notes[0]
    assert ScoreCache(tmp_path).get(scores("a", 5) | scores("b", 2000)) == scores("a", 5)


def test_the_size_is_bounded_and_the_oldest_go_first(tmp_path):
    for batch in range(40):
        cache = ScoreCache(tmp_path, megabytes=0.25)
        cache.put(scores(f"{batch}-", 64))
    assert cache.store.path.stat().st_size < 0.3 * 2**20
    assert not cache.get(scores("0-", 64))
    assert len(cache.get(scores("39-", 64))) == 64


def test_runs_can_share_it(tmp_path):
    def run(name):
        cache = ScoreCache(tmp_path)
        for batch in range(10):
            cache.put(scores(f"{name}{batch}-", 10))
            assert len(cache.get(scores(f"{name}{batch}-", 10))) == 10
        return cache.store.notes

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(run, "abc")) == [[]] * 3


def test_threads_can_share_one(tmp_path):
    cache = ScoreCache(tmp_path)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(cache.put, (scores(f"{n}-", 5) for n in range(20))))
    assert (len(cache.get(scores("19-", 5))), cache.store.notes) == (5, [])


def test_a_few_scores_of_each_earlier_run_are_checked_once(tmp_path):
    for prefix in "ab":
        ScoreCache(tmp_path).put(scores(prefix, 20))
    cache, checked = ScoreCache(tmp_path), []
    for prefix in "aab":
        found = cache.get_checked(scores(prefix, 20), lambda few: checked.extend(few) or True)
        assert found == scores(prefix, 20)
    assert [key[0] for key in checked] == ["a"] * CHECKS + ["b"] * CHECKS
    assert ScoreCache(tmp_path).get_checked(scores("a", 20), lambda few: False) == {}


def test_rounding_agrees_and_a_changed_score_does_not():
    cached = Score(((0.10, 0.12),))
    assert agree(cached, Score(((0.102, 0.119),)), "cosine")
    assert not agree(cached, Score(((0.12, 0.10),)), "cosine")
    assert agree(cached, Score(((0.2, 0.0),)), "choice")
    assert not agree(cached, Score(((0.1, 1.12),)), "choice")


def test_a_model_that_says_yes_to_everything_cannot_swap_its_answers_unnoticed():
    cached = Score(((-0.05, -0.25),))
    assert agree(cached, Score(((-0.055, -0.22),)), "yes")
    assert not agree(cached, Score(((-0.25, -0.05),)), "yes")
    assert agree(Score(((-0.0001, -6.0),)), Score(((0.0, -6.2),)), "yes")
