"""What the baseline gates is judged, unless the command line leaves it out."""

import json

import pytest

from pytest_vlmcomp.benchmarks.catalogue import BUILT_IN
from tests.support.project import output

TEST = "@pytest.mark.vlm_benchmark({})\ndef test_{}(vlm, example): vlm.evaluate(example)\n"
SKIP = "pytest.importorskip('absent')\n"


def eval_file(project, path, *benchmarks, start=""):
    """Names each through a constant, which no reading of the source could follow."""
    tests = [
        f"NAME = {name!r}\n" + TEST.format("NAME", name.removesuffix(".csv").strip("./"))
        for name in benchmarks
    ]
    project.write(path, "import pytest\n" + start + "".join(tests))


def table(project, path):
    project.write(path, f"image,caption,negative_caption\n{project.image(0)},true,no")


def gate(project, *benchmarks):
    thresholds = "".join(f"  {name}/all: 50\n" for name in benchmarks)
    project.write("baselines/mine/0-shot.yaml", f"thresholds:\n{thresholds}")
    return "--vlm-baseline=mine", "--vlm-strict"


@pytest.fixture
def project(project):
    (project.path / "evals" / "test_sugarcrepe.py").unlink()
    table(project, "evals/pets.csv")
    return project


@pytest.mark.parametrize("source", [SKIP, "pytest.skip(allow_module_level=True)\n", None])
def test_a_given_file_that_yields_nothing_leaves_nothing_out(project, workers, source):
    eval_file(project, "evals/test_a.py", "pets.csv")
    eval_file(project, "evals/test_b.py", *["sugarcrepe"] * bool(source), start=source or "")
    options = gate(project, "pets", "sugarcrepe")
    assert project.run(*options, *workers, paths=["evals/test_a.py", "evals/test_b.py"]).ret == 1
    assert project.verdicts() == {"pets/all": "passed", "sugarcrepe/all": "failure"}


def test_a_skipped_file_may_name_what_another_names_too(project):
    eval_file(project, "evals/test_a.py", "sugarcrepe")
    eval_file(project, "evals/test_b.py", "pets.csv", start=SKIP)
    eval_file(project, "evals/test_c.py", "pets.csv")
    options = gate(project, "pets", "sugarcrepe")
    result = project.run(*options, paths=["evals/test_a.py", "evals/test_b.py"])
    assert (result.ret != 0, "pets/all" in output(result)) == (True, True)


def test_a_gated_benchmark_is_not_left_out_by_being_optional(project, workers):
    eval_file(project, "evals/test_a.py", "pets.csv", "valse")
    options = *gate(project, "pets", "valse"), *workers
    assert project.run(*options).ret == 1
    assert project.verdicts() == {"pets/all": "passed", "valse/all": "failure"}
    assert project.run(*options, "--vlm-benchmark=pets").ret == 0


def test_names_beside_all_still_count(project):
    eval_file(project, "evals/test_a.py", "pets.csv", "valse")
    assert project.run("--vlm-benchmark=all").ret == 0
    assert project.run("--vlm-benchmark=all", "--vlm-benchmark=valse").ret == 1
    assert project.run("--vlm-benchmark=all", "--vlm-benchmark=typo").ret == 4


def test_a_path_never_stands_for_another_table(project):
    eval_file(project, "evals/test_a.py", "pets.csv")
    table(project, "new/pets/metadata.csv")
    assert "Two benchmarks are called" in output(project.run("--vlm-benchmark=new/pets"))
    project.write("evals/test_a.py", "import pytest\n" + TEST.format("'pets.csv', name='x'", "x"))
    assert "--vlm-benchmark x" in output(project.run("--vlm-benchmark=evals/pets.csv"))


def test_a_table_is_left_out_only_while_another_file_names_it(project, workers):
    eval_file(project, "evals/fast/test_a.py", "sugarcrepe")
    eval_file(project, "evals/test_b.py", "pets.csv")
    options = *gate(project, "pets", "sugarcrepe"), *workers
    assert project.run(*options, paths=["evals/fast"]).ret == 0
    eval_file(project, "evals/test_b.py", "shapes")
    result = project.run(*options, paths=["evals/fast"])
    assert result.ret != 0
    assert "pets/all" in output(result)


def test_a_file_that_was_not_given_may_be_broken(project):
    eval_file(project, "evals/test_a.py", "sugarcrepe")
    eval_file(project, "evals/test_b.py", "pets.csv", start="import absent\n")
    assert project.run(*gate(project, "pets", "sugarcrepe"), paths=["evals/test_a.py"]).ret == 0


def test_one_test_of_a_file_leaves_out_the_others_benchmark(project, workers):
    eval_file(project, "evals/test_both.py", "pets.csv", "sugarcrepe")
    options, one = (*gate(project, "pets", "sugarcrepe"), *workers), "evals/test_both.py::test_pets"
    assert project.run(*options, paths=[one]).ret == 0
    assert project.verdicts() == {"pets/all": "passed"}
    assert project.run(*options, "--vlm-update-baseline", paths=[one]).ret == 0
    assert (project.path / "baselines/mine/0-shot.record.json").exists()


@pytest.mark.parametrize("paths", [[], ["evals"]])
def test_a_table_needs_no_eval_file(project, workers, paths):
    eval_file(project, "evals/test_a.py", "sugarcrepe")
    table(project, "own/mine.csv")
    result = project.run("--vlm-benchmark", "own/mine.csv", *workers, paths=paths)
    assert result.ret == 0, output(result)
    assert list(project.metrics()) == ["mine/all"]


def test_a_table_that_an_eval_file_names_runs_once(project):
    eval_file(project, "evals/test_a.py", "pets.csv", "sugarcrepe")
    project.run("--vlm-benchmark=evals/pets.csv").assert_outcomes(passed=1, skipped=1)


def test_an_optional_benchmark_runs_only_when_named(project):
    row = {"id": 0, "filename": project.image(0).name, "negative_caption": "false"}
    rows = json.dumps([row | {"caption": "true", "caption2": "true too"}])
    for subset in BUILT_IN["sugarcrepe_pp"]:
        project.write(f"data/sugarcrepe_pp/{subset}.json", rows)
    eval_file(project, "evals/test_a.py", "pets.csv")
    eval_file(project, "evals/test_b.py", "sugarcrepe_pp")
    for args, paths, rows in (
        ([], ["evals"], 1),
        (["--vlm-benchmark=all"], ["evals"], 6),
        (["--vlm-benchmark=sugarcrepe_pp"], ["evals"], 5),
        ([], ["evals/test_b.py"], 5),
    ):
        assert project.run(*args, paths=paths).ret == 0
        assert len(project.results()) == rows


def test_a_table_may_keep_the_name_of_an_optional_benchmark(project):
    table(project, "evals/valse.csv")
    eval_file(project, "evals/test_a.py", "valse.csv")
    eval_file(project, "evals/test_b.py", "valse")
    assert project.run(*gate(project, "valse")).ret == 0
    assert project.verdicts() == {"valse/all": "passed"}
