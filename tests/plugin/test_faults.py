"""A fault costs its own rows and nothing else."""

import pytest

from pytest_vlmcomp.results.store import read_run
from tests.support.project import output


def unscored(project):
    return {(row["subset"], row["id"]) for row in project.results() if row["scores"] is None}


def test_bad_images_and_scores_fail_their_own_items_and_the_gate(project, workers):
    project.image(1).unlink()
    project.image(2).write_bytes(project.image(2).read_bytes()[:30])
    project.setenv("FAKE_NAN", r"true add_att 5\.")
    project.setenv("FAKE_RAISE", r"swap_obj 7\.")
    result = project.run(*workers)

    assert result.ret == 1
    assert len(project.results()) == 84
    assert {row for row in unscored(project) if row[1] not in ("1", "2")} == {
        ("add_att", "5"),
        ("swap_obj", "7"),
    }
    assert len(unscored(project)) == 16
    assert "failure" in project.verdicts().values()
    for cause in ("000000000001.jpg", "000000000002.jpg", "NaN", "this caption is cursed"):
        assert cause in output(result)


def test_a_model_that_always_raises_stops_the_run(project, workers):
    project.make_sugarcrepe(images=100)
    project.setenv("FAKE_RAISE", ".")
    result = project.run(*workers, "--tb=no")
    assert result.ret == 1
    assert len(project.results()) < 350
    assert project.verdicts() == {"run": "failure"}


def test_a_crashed_workers_rows_are_scored_again(project):
    project.setenv("FAKE_KILL_ONCE", r"swap_att 4\.")
    project.run("-n", "2").assert_outcomes(passed=84, skipped=1)
    assert (project.path / "killed").exists()


@pytest.mark.parametrize("count", ["1", "2"])
def test_a_row_that_kills_its_worker_fails_alone(project, count):
    project.make_sugarcrepe(images=600)
    project.setenv("FAKE_KILL", r"swap_att 317\.")
    result = project.run("-n", count, "--vlm-benchmark=sugarcrepe/swap_att")
    assert result.ret == 1
    assert (len(project.results()), unscored(project)) == (600, {("swap_att", "317")})
    result.stdout.fnmatch_lines(["FAILED *swap_att-317]*"])


def test_killing_rows_do_not_use_up_the_restarts(project):
    project.setenv("FAKE_KILL", r"swap_att (1|3|5|10)\.")
    assert project.run("-n", "1").ret == 1
    assert (len(project.results()), len(unscored(project))) == (84, 4)


def test_a_run_that_is_out_of_restarts_fails(project):
    project.setenv("FAKE_KILL_ONCE", r"swap_att 11\.")
    result = project.run("-n", "1", "--max-worker-restart=0")
    assert (result.ret, project.verdicts()) == (1, {"run": "failure"})
    assert len(project.results()) == 63
    assert "21 items not run" in output(result)
    assert "21 items" in read_run(project.path / "out").stopped


def test_results_that_cannot_be_written_fail_the_run(project):
    (project.path / "out" / "results.jsonl").mkdir(parents=True)
    result = project.run("--vlm-limit=1")
    assert (result.ret, project.verdicts()) == (1, {"run": "failure"})
    assert "Could not write" in output(result)
    assert "Results are in" not in output(result)
