"""A baseline decides the exit code, and nothing that is not whole passes."""

import pytest

from pytest_vlmcomp.cli.main import main
from tests.support.project import ENCODER, SUBSETS, output

FOLDER = "baselines/py-tests.support.fake_models-Encoder"
INDIFFERENT = "py:tests.support.fake_models:Indifferent"
METRICS = [f"sugarcrepe/{name}" for name in (*SUBSETS, "all")]


@pytest.fixture
def recorded(project):
    assert project.run("--vlm-update-baseline").ret == 0
    return project


def record_of(project):
    return (project.path / FOLDER / "0-shot.record.json").read_bytes()


def test_thresholds(project, workers):
    project.setenv("FAKE_WRONG", r"swap_att [012]\.")
    project.write(f"{FOLDER}/0-shot.yaml", "thresholds:\n  sugarcrepe/swap_att: 75\n")
    assert project.run(*workers).ret == 0
    assert project.verdicts()["sugarcrepe/swap_att"] == "passed"

    project.write(f"{FOLDER}/0-shot.yaml", "thresholds:\n  sugarcrepe/swap_att: 75.1\n")
    result = project.run(*workers)
    assert result.ret == 1
    assert project.verdicts()["sugarcrepe/swap_att"] == "failure"
    result.stdout.fnmatch_lines(["FAILED gate::*::0-shot::sugarcrepe/swap_att*"])


def test_equal_scores_get_nothing(project):
    project.run(model="py:tests.support.fake_models:Indifferent")
    assert {metric["accuracy"] for metric in project.metrics().values()} == {0}


def test_a_regression_fails_its_metric(recorded, workers):
    assert recorded.run(*workers).ret == 0
    assert recorded.verdicts() == dict.fromkeys(METRICS, "passed")
    recorded.setenv("FAKE_WRONG", "swap_att")
    assert recorded.run(*workers).ret == 1
    failed = {name for name, verdict in recorded.verdicts().items() if verdict == "failure"}
    assert failed == {"sugarcrepe/swap_att", "sugarcrepe/all"}


def test_an_undecided_total_fails_and_the_command_line_wins(project, workers):
    project.make_sugarcrepe(images=20)
    project.write(f"{FOLDER}/0-shot.yaml", "no_worse_than: 1\n")
    assert project.run("--vlm-update-baseline").ret == 0
    project.setenv("FAKE_WRONG", r"swap_att 1\.")
    result = project.run(*workers)
    assert (result.ret, "over 1 point is neither ruled out" in output(result)) == (1, True)
    assert project.run("--vlm-no-worse-than=20", *workers).ret == 0


def test_too_few_images_are_named_before_scoring_and_max_drop_serves_them(recorded):
    recorded.setenv("FAKE_WRONG", r"swap_att 1\.")
    result = recorded.run()
    assert result.ret == 1
    result.stdout.fnmatch_lines(["sugarcrepe has only 12 images*max_drop*", "*FAILED: undecided"])
    recorded.write(f"{FOLDER}/0-shot.yaml", "max_drop: 5\n")
    result = recorded.run()
    assert (result.ret, "has only" in output(result)) == (0, False)


def test_ten_rows_that_all_break_fail(project):
    rows = "--vlm-benchmark=sugarcrepe/add_obj", "--vlm-limit=10"
    project.setenv("FAKE_WRONG", r"add_obj 1\.")
    assert project.run(*rows, "--vlm-update-baseline").ret == 0
    project.setenv("FAKE_WRONG", "add_obj")
    result = project.run(*rows)
    assert result.ret == 1
    assert f"{ENCODER} --vlm-benchmark sugarcrepe/add_obj" in output(result)


@pytest.mark.parametrize("text", ["# thresholds:\n", "max_drop: 5\n"])
def test_a_baseline_that_judges_nothing_is_not_green(project, text):
    project.write(f"{FOLDER}/0-shot.yaml", text)
    project.setenv("FAKE_WRONG", ".")
    assert project.run().ret == 1


def test_identical_scores_on_one_row_do_not_pass_other_weights(project):
    rows = "--vlm-benchmark=sugarcrepe/add_obj", "--vlm-limit=1"
    assert [project.run(*rows, *more).ret for more in (["--vlm-update-baseline"], [])] == [0, 0]
    project.setenv("FAKE_VERSION", "2")
    assert project.run(*rows).ret == 1


def test_copies_of_a_photo_are_one_image(project, workers):
    project.make_sugarcrepe(images=30)
    for number in range(1, 30):
        project.image(number).write_bytes(project.image(0).read_bytes())
    assert project.run("--vlm-update-baseline").ret == 0
    project.setenv("FAKE_VERSION", "2")
    assert project.run(*workers).ret == 1


def test_an_update_needs_a_pass_or_vlm_accept(recorded):
    before = record_of(recorded)
    recorded.setenv("FAKE_WRONG", ".")
    assert recorded.run("--vlm-update-baseline").ret == 1
    assert record_of(recorded) == before
    assert recorded.run("--vlm-accept").ret == 4
    assert recorded.run("--vlm-update-baseline", "--vlm-accept").ret == 0
    assert recorded.run().ret == 0


def test_against_needs_no_record_and_survives_added_rows(recorded, workers):
    recorded.make_sugarcrepe(images=14)
    assert recorded.run().ret == 1
    assert recorded.run(f"--vlm-against={ENCODER}", *workers).ret == 0
    assert recorded.verdicts() == dict.fromkeys(METRICS, "passed")
    result = recorded.run(f"--vlm-against={ENCODER}", *workers, model=INDIFFERENT)
    assert result.ret == 1
    assert f"vlmcomp explain {ENCODER} {INDIFFERENT} --vlm-benchmark sugarcrepe" in output(result)


def test_shards_are_merged_against_the_model_that_they_scored(project):
    for part in 1, 2:
        options = f"--vlm-against={ENCODER}", f"--vlm-shard={part}/2"
        assert project.run(*options, model=INDIFFERENT, out=f"part{part}").ret == 0
    assert main(["merge", "part1", "part2", "--out=whole"]) == 1


@pytest.mark.parametrize("args", [["-k", "not swap_obj-3"], ["--vlm-limit=6"]])
def test_a_partial_run_never_passes_and_is_never_recorded(recorded, args):
    before = record_of(recorded)
    assert recorded.run(*args).ret == 1
    assert recorded.verdicts()["sugarcrepe/swap_obj"] == "failure"
    assert recorded.run(*args, "--vlm-no-gate").ret == 0
    assert recorded.verdicts() == {}
    recorded.setenv("FAKE_WRONG", "add_att")
    assert recorded.run(*args, "--vlm-update-baseline").ret == 1
    assert record_of(recorded) == before


def test_selecting_nothing_is_not_green(recorded, workers):
    result = recorded.run("-k", "swap_typo", *workers)
    assert result.ret == pytest.ExitCode.NO_TESTS_COLLECTED
    assert "Changed from the base" not in output(result)


def test_last_failed_is_partial(recorded):
    recorded.setenv("FAKE_RAISE", r"add_att 1\.")
    assert recorded.run("--vlm-no-cache").ret == 1
    recorded.delenv("FAKE_RAISE")
    assert recorded.run("--lf").ret == 1
    assert set(recorded.verdicts().values()) == {"failure"}


def test_last_failed_does_not_leave_other_files_out(project, workers):
    project.write("evals/pets.csv", f"image,caption,negative_caption\n{project.image(0)},true,no")
    source = (project.path / "evals" / "test_sugarcrepe.py").read_text()
    project.write("evals/test_pets.py", source.replace('"sugarcrepe"', '"pets.csv"'))
    assert project.run("--vlm-update-baseline").ret == 0
    project.setenv("FAKE_RAISE", "^no$")
    assert project.run("--vlm-no-cache").ret == 1
    project.delenv("FAKE_RAISE")
    assert project.run("--lf", "--vlm-strict", *workers).ret == 1
    assert project.verdicts() == {"pets/all": "passed"} | dict.fromkeys(METRICS, "failure")


def test_an_interrupted_run_saves_its_rows_and_leaves_the_record(recorded):
    before = record_of(recorded)
    recorded.setenv("FAKE_WRONG", "add_att")
    recorded.setenv("FAKE_INTERRUPT", r" 11\.")
    assert recorded.run("--vlm-update-baseline").ret == 2
    assert record_of(recorded) == before
    assert len(recorded.results()) == 63


def test_stopping_at_the_first_failure_passes_no_metric(recorded):
    recorded.image(1).unlink()
    assert recorded.run("-x").ret == 1
    assert "passed" not in recorded.verdicts().values()


def test_strict_fails_without_a_baseline(project):
    result = project.run("--vlm-strict")
    assert result.ret == 1
    assert f"There is neither {FOLDER}/0-shot.yaml nor" in output(result)


def test_a_candidate_is_judged_against_another_models_record(recorded):
    other = "py:tests.support.fake_models:Indifferent"
    assert recorded.run(model=other).ret == 0
    assert recorded.run(f"--vlm-baseline={FOLDER.split('/')[1]}", model=other).ret == 1


def test_what_paths_and_options_leave_out_is_not_gated(recorded):
    recorded.add_eval("shapes")
    assert recorded.run("--vlm-benchmark=sugarcrepe/add_att", "--vlm-strict").ret == 0
    assert recorded.verdicts() == {"sugarcrepe/add_att": "passed"}
    result = recorded.run("--vlm-limit=2", paths=["evals/test_shapes.py"])
    assert recorded.verdicts() == {"baseline": "failure"}
    assert "gates nothing that this run scored" in output(result)


@pytest.mark.parametrize("paths", [["evals"], ["evals/test_shapes.py", "evals/test_sugarcrepe.py"]])
def test_a_benchmark_that_went_missing_fails(recorded, paths):
    recorded.add_eval("shapes")
    source = recorded.path / "evals" / "test_sugarcrepe.py"
    source.write_text("import pytest\npytest.importorskip('absent')\n" + source.read_text())
    result = recorded.run("--vlm-limit=2", paths=paths)
    assert result.ret == 1
    assert "baseline gates" in output(result)


def test_data_that_the_baseline_names_must_be_there(recorded):
    recorded.delenv("VLMCOMP_DATA")
    result = recorded.run()
    assert result.ret == 1
    assert "--vlm-data" in output(result)


def test_a_test_that_never_asks_the_model_passes_no_metric(recorded):
    recorded.write(
        "evals/test_sugarcrepe.py",
        "import pytest\n@pytest.mark.vlm_benchmark('sugarcrepe')\ndef test_it(example): pass\n",
    )
    assert recorded.run("--vlm-strict").ret == 1
    assert "passed" not in recorded.verdicts().values()
