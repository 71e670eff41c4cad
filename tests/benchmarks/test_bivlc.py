import csv
import itertools

import pytest

from pytest_vlmcomp.benchmarks import bivlc
from pytest_vlmcomp.errors import UsageError
from tests.support import benchmark_checks as checks
from tests.support.benchmark_checks import load, photo
from tests.support.benchmark_files import parquet, publish, put, set_official_rows


def row(n):
    cells = [{"bytes": photo(2 * n + k), "path": None} for k in (0, 1)]
    captions = {"caption": f"{n} 0", "negative_caption": f"{n} 1"}
    return {
        "image": cells[0],
        "negative_image": cells[1],
        **captions,
        "type": "add",
        "subtype": "obj",
    }


def write(folder, rows):
    put(folder / "bivlc/data/test-00000-of-00001.parquet", parquet(rows))


def test_the_pinned_copy_is_official_and_the_users_files_are_not(server, monkeypatch, tmp_path):
    set_official_rows(monkeypatch, "bivlc/pairs", 2)
    publish(server, bivlc.REPO, bivlc.REVISION, parquet([row(0)]), parquet([row(0)]))
    [subset] = load("bivlc").subsets
    assert [(e.id, e.tags) for e in subset.examples] == [(n, ("add", "obj")) for n in "01"]
    assert [image.open().getpixel((0, 0))[0] for image in subset.examples[0].images] == [0, 1]
    assert not subset.is_sample
    write(tmp_path, [row(0), row(1)])
    assert load("bivlc", tmp_path).subsets[0].is_sample


def test_a_file_with_no_rows_is_refused(tmp_path):
    import pyarrow.parquet

    path = put(tmp_path / "bivlc/test.parquet", parquet([row(0)]))
    pyarrow.parquet.write_table(pyarrow.parquet.read_table(path).slice(0, 0), path)
    with pytest.raises(UsageError, match="no rows"):
        load("bivlc", tmp_path)


def test_chance_and_scorers(tmp_path):
    write(tmp_path, [row(n) for n in range(300)])
    chances = {"text": 25, "image": 25, "group": 100 / 6}
    checks.assert_ties_lose_and_guesses_score_chance("bivlc", tmp_path, chances)
    checks.assert_every_scorer_works_with_demonstrations("bivlc", tmp_path)


class Replaying:
    """Gives each row scores whose four comparisons come out as the published verdicts."""

    def __init__(self, verdicts):
        names = ("text_score_i0", "text_score_i1", "image_score_c0", "image_score_c1")
        by_verdicts = {
            (a > b, d > c, a > c, d > b): ((a, b), (c, d))
            for a, b, c, d in itertools.product(range(1, 5), repeat=4)
        }
        self.scores = [by_verdicts[tuple(v[name] == "True" for name in names)] for v in verdicts]

    def reply_log_probs(self, prompts, replies):
        scores = []
        for prompt, reply in zip(prompts, replies, strict=True):
            number, caption = map(int, reply.split())
            image = prompt.pictures[-1].open().getpixel((0, 0))[0] % 2
            scores.append(-5.0 + self.scores[number][image][caption])
        return scores


@pytest.mark.real_data
def test_the_published_metrics_come_out_of_the_published_verdicts(shared, tmp_path):
    with (shared / "reference/bivlc/BiVLC_ViT-B-32.csv").open(newline="") as file:
        verdicts = list(csv.DictReader(file))
    pictures = {key: row(0)[key] for key in ("image", "negative_image")}
    write(tmp_path, [row(n) | pictures for n in range(len(verdicts))])
    found = checks.accuracies(Replaying(verdicts), "bivlc", tmp_path, scorer="likelihood")
    expected = {"text": 75.83, "image": 52.40, "group": 49.06, "all": 49.06}
    assert (len(verdicts), found) == (2933, pytest.approx(expected, abs=0.005))
