"""The score cache, resuming and shards."""

import json
import os
import shutil
from pathlib import Path

import numpy  # noqa: F401  pytester unloads what a test imports, and NumPy cannot load twice.
import pytest
from PIL import Image

from pytest_vlmcomp.cli.main import main
from pytest_vlmcomp.results.store import read_run
from pytest_vlmcomp.scoring.cache import CHECKS
from tests.support.project import CHOOSER, ROOT, output


def computed(project):
    return {(row["subset"], row["id"]) for row in project.results() if not row.get("cached")}


def test_a_cached_run_scores_only_a_few_rows_again_and_says_so(project, workers):
    project.run(out="first")
    result = project.run(*workers)
    assert 2 * CHECKS <= len(project.encoded()) <= 2 * CHECKS * (2 if workers else 1)
    assert project.scores() == project.scores("first")
    assert "84 of 84 scores came from the cache" in output(result)


def test_a_model_that_changed_behind_its_fingerprint_is_scored_again(project, workers):
    project.run("--vlm-update-baseline")
    project.setenv("FAKE_SECRETLY_WRONG", ".")
    result = project.run(*workers)
    assert (result.ret, len(computed(project))) == (1, 84)
    assert project.metrics()["sugarcrepe/all"]["accuracy"] == 0
    assert "no longer gives the scores" in output(result)


def test_a_change_that_shows_after_cached_scores_were_used_stops_the_run(project):
    project.run("-k", " or ".join(f"-{image}]" for image in range(9)))  # The first unit.
    project.run()
    project.setenv("FAKE_SECRETLY_WRONG", r" (9|10|11)\.")
    assert project.run().ret == 1
    assert "already been used" in read_run(project.path / "out").stopped
    assert project.run().ret == 0
    assert project.metrics()["sugarcrepe/all"]["accuracy"] == 75


def test_a_cached_model_that_cannot_be_loaded_does_not_pass(project):
    project.run()
    project.setenv("FAKE_BROKEN", "1")
    assert project.run().ret == 4


def test_only_what_changed_is_scored_again(project):
    project.run()
    Image.new("RGB", (8, 8), "blue").save(project.image(4), "PNG")
    file = project.path / "data" / "sugarcrepe" / "add_att.json"
    file.write_text(file.read_text().replace("false add_att 7.", "false add_att seven."))
    project.run()
    assert {row for row in computed(project) if row[1] != "4"} == {("add_att", "7")}
    assert len(computed(project)) == 8

    project.setenv("FAKE_VERSION", "2")
    project.run()
    assert len(computed(project)) == 84


def test_a_changed_demonstration_costs_only_the_modes_that_show_it(project):
    Image.new("RGB", (8, 8), "green").save(project.path / "demo.png")
    demos = "demonstrations:\n- {image: demo.png, caption: green, negative_caption: %s}\n"
    project.write("mine.yaml", demos % "blue")
    args = ("--shots=0,1", "--vlm-demos=mine.yaml")
    project.run(*args, model=CHOOSER)

    def assert_only_one_shot_is_computed():
        project.run(*args, model=CHOOSER)
        assert {(r["shots"], bool(r.get("cached"))) for r in project.results()} == {
            (0, True),
            (1, False),
        }

    project.write("mine.yaml", demos % "red")
    assert_only_one_shot_is_computed()
    Image.new("RGB", (8, 8), "lime").save(project.path / "demo.png")
    assert_only_one_shot_is_computed()


def test_a_model_without_a_fingerprint_is_not_cached(project):
    for _ in range(2):
        result = project.run(model="py:tests.support.fake_models:Indifferent")
    assert len(computed(project)) == 84
    assert "not cached" in output(result)


def test_a_killed_run_loses_only_the_batch_in_flight(project):
    project.setenv("FAKE_KILL", r" 5\.")
    assert project.run("--vlm-batch-size=14").ret == -9
    project.delenv("FAKE_KILL")
    assert project.run().ret == 0
    assert {int(id_) for _, id_ in computed(project)} == set(range(4, 12))


@pytest.mark.parametrize("workers", [(), ("-n", "1")])
def test_sigterm_saves_the_run_and_the_command_resumes_it(project, workers):
    project.setenv("FAKE_TERMINATE", r" 11\.")
    result = project.run(*workers)
    assert result.ret == 2
    assert len(project.results()) in (62, 63)
    assert "SIGTERM" in read_run(project.path / "out").stopped
    assert "To resume: pytest" in output(result)

    project.delenv("FAKE_TERMINATE")
    assert project.run().ret == 0
    assert len(computed(project)) < 42


def test_resuming_is_not_offered_without_a_cache(project):
    project.setenv("FAKE_TERMINATE", r" 11\.")
    result = project.run("--vlm-no-cache")
    assert (result.ret, len(project.results())) == (2, 63)
    assert "resume" not in output(result)


def test_a_printed_command_holds_no_secret(project):
    result = project.run("--vlm-limit=1", "--vlm-base-url=http://me:hunter2@127.0.0.1/?key=k3y")
    assert "To record it: pytest" in output(result)
    assert "hunter2" not in output(result)
    assert "k3y" not in output(result)


def test_a_model_that_fails_to_load_leaves_the_finished_run(project, workers):
    def files():
        return {file.name: file.read_bytes() for file in (project.path / "out").iterdir()}

    project.run()
    before = files()
    project.setenv("FAKE_BROKEN", "1")
    assert project.run("--vlm-no-cache", *workers).ret == 4
    assert files() == before


def test_a_second_model_that_fails_to_load_loses_neither_run(project):
    project.run("--vlm-limit=1")
    project.write("later.py", "from tests.support.fake_models import broken")
    project.write("evals/models.yaml", "second: {model: 'py:later:broken'}")
    assert project.run("--model=second").ret == 4
    assert len(project.results()) == 7
    (partial,) = (project.path / ".vlmcomp" / "runs").iterdir()
    assert len(project.results(partial)) == 84


def test_a_killed_run_cannot_be_taken_for_the_one_before(project):
    project.run()
    project.setenv("FAKE_KILL", ".")
    assert project.run("--vlm-no-cache").ret == -9
    assert not (project.path / "out" / "summary.json").exists()


def test_a_damaged_cache_is_named_and_changes_no_score(project):
    project.run(out="first")
    (cache,) = (Path(os.environ["VLMCOMP_HOME"]) / "scores").glob("*.sqlite")
    cache.write_bytes(b"x" * 5000)
    result = project.run()
    assert result.ret == 0
    assert project.scores() == project.scores("first")
    assert "cannot be used" in " ".join(output(result).split())


def test_shards_do_not_gate_and_their_merge_does(project):
    project.run("--vlm-update-baseline")
    project.setenv("FAKE_WRONG", "swap_att")
    assert project.run("--vlm-no-cache", out="whole").ret == 1
    for part in (1, 2, 3):
        result = project.run(f"--vlm-shard={part}/3", "--vlm-strict", out=f"s{part}")
        assert (result.ret, output(result).count("vlmcomp merge")) == (0, 1)
        assert not project.verdicts()
        assert len(project.results(f"s{part}")) == 28
        assert len({row["id"] for row in project.results(f"s{part}")}) == 4

    assert main(["merge", "s1", "s2", "--out", "merged"]) == 4
    assert main(["merge", "s3", "s1", "s2", "--out", "merged"]) == 1
    assert project.scores("merged") == project.scores("whole")
    merged, whole = (
        json.loads((project.path / name / "verdicts.json").read_text())
        for name in ("merged", "whole")
    )
    assert merged == whole


def test_a_shard_with_nothing_to_do_still_merges(project):
    project.make_sugarcrepe(images=1)
    for part in (1, 2):
        assert project.run(f"--vlm-shard={part}/2", out=f"s{part}").ret == 0
    assert main(["merge", "s1", "s2", "--out", "merged"]) == 0
    assert len(project.results("merged")) == 7


def test_corrected_source_does_not_replay_old_scores(project):
    shutil.copytree(ROOT / "pytest_vlmcomp", project.path / "pytest_vlmcomp")
    project.run()
    cosine = project.path / "pytest_vlmcomp" / "scoring" / "cosine.py"
    cosine.write_text(cosine.read_text().replace("cosines = [(", "cosines = [-("))
    project.run()
    assert (len(computed(project)), project.metrics()["sugarcrepe/all"]["accuracy"]) == (84, 0)


def test_a_scorer_is_one_file(project):
    shutil.copytree(ROOT / "pytest_vlmcomp", project.path / "pytest_vlmcomp")
    project.write(
        "pytest_vlmcomp/scoring/length.py",
        """
from pytest_vlmcomp.scoring.scorer import Score

class Length:
    name, needs, guessing, version = "length", object, "ranking", "1"
    def __init__(self, setup): pass
    def prompts(self, example): return []
    def score(self, model, examples):
        return [Score((tuple(-len(text) for text in row.captions),)) for row in examples]

SCORERS = [Length]
""",
    )
    assert project.run("--vlm-scorer=length", model=CHOOSER).ret == 0
    assert {(row["scorer"], row["correct"]) for row in project.results()} == {("length", True)}
