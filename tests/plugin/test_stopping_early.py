"""`--vlm-stop-early`, through pytest."""

import json

import pytest

from pytest_vlmcomp.cli.main import main
from pytest_vlmcomp.gate.verdict import read_judgements
from tests.support.project import ENCODER, output

EARLY = "--vlm-stop-early", "--vlm-no-worse-than=8"
ROWS = 300


@pytest.fixture
def project(project):
    """Two tables with one row an image. The small one is scored after the large one."""
    lines = [f"{number}.ppm,true {number}.,false {number}." for number in range(ROWS)]
    for number in range(ROWS):
        (project.path / f"evals/{number}.ppm").write_bytes(b"P6 1 1 255\n\0" + number.to_bytes(2))
    table = "\n".join(["image,caption,negative_caption", *lines])
    project.write("evals/mine.csv", table)
    project.write("evals/other.csv", "\n".join(table.splitlines()[:21]))
    source = (project.path / "evals/test_sugarcrepe.py").read_text()
    (project.path / "evals/test_sugarcrepe.py").unlink()
    for name in "mine", "other":
        project.write(f"evals/test_{name}.py", source.replace('"sugarcrepe"', f'"{name}.csv"'))
    assert project.run("--vlm-update-baseline", "--vlm-stop-early").ret == 0
    assert len(project.results()) == ROWS + 20
    return project


def total(project, out="out"):
    (judgement,) = read_judgements(project.path / out)
    return judgement.verdicts[0]


def test_a_pass_is_the_same_with_any_workers_batch_size_or_cache(project):
    project.setenv("PYTHONHASHSEED", "random")
    project.setenv("FAKE_VERSION", "2")
    result = project.run(*EARLY)
    assert result.ret == 0, output(result)
    verdict, scores = total(project), project.scores()
    decided = project.metrics()["mine/all"]
    assert (decided["decided_early"], decided["is_sample"]) == (True, True)
    assert 80 <= decided["n"] < decided["expected"] == ROWS
    assert len(project.encoded()) <= 2 * decided["n"] + 2 * 20
    result.assert_outcomes(passed=decided["n"] + 20 + 2)
    for name in ("summary.md", "verdicts.json"):
        assert f"on {decided['n']} of {ROWS} rows" in (project.path / "out" / name).read_text()
    for options in ["-n2"], ["--vlm-batch-size=200", "--vlm-no-cache"]:
        assert project.run(*EARLY, *options).ret == 0
        assert (total(project), project.scores()) == (verdict, scores)


def test_a_ruined_model_fails_at_the_first_look(project, workers):
    project.setenv("FAKE_WRONG", ".")
    assert project.run(*EARLY, *workers).ret == 1
    assert (total(project).reason, total(project).change.cases) == ("regressed", 64)


def test_a_run_that_stopped_early_is_no_base_and_proves_no_finer_limit(project):
    assert project.run(out="whole").ret == 0
    project.write("pytest.ini", "[pytest]\nvlm_stop_early = true\n")
    assert project.run("--vlm-no-worse-than=8").ret == 0
    limits = "--no-worse-than=8", "--no-worse-than=1"
    assert [main(["compare", "whole", "out", limit]) for limit in limits] == [0, 1]
    assert main(["compare", "out", "whole"]) == 4


def test_against_scores_the_base_whole(project, workers):
    assert project.run(*EARLY, f"--vlm-against={ENCODER}", *workers).ret == 0
    base, candidate = json.loads((project.path / "out/summary.json").read_text())["runs"]
    assert candidate["metrics"]["mine/all"]["n"] < base["metrics"]["mine/all"]["n"] == ROWS


def test_deselected_rows_are_not_excused(project):
    assert project.run(*EARLY, "-k", f"not {project.results()[0]['id']}").ret == 1
    assert total(project).reason == "incomplete"
