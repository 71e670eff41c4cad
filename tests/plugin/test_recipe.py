"""After recording, the whole command is `pytest evals/ --model MODEL`."""

import json
import shutil
from pathlib import Path

import pytest

from pytest_vlmcomp.cli.main import main
from pytest_vlmcomp.gate.verdict import read_judgements
from tests.support.project import CHOOSER, output

RECORD = "--vlm-update-baseline"
STORED = Path(__file__).parents[1] / "stored"


def rows(project):
    return sorted((row["benchmark"], row["subset"], row["id"]) for row in project.results())


def test_benchmarks_subsets_tables_limits_and_seeds_are_the_records(project, workers):
    project.setenv("PYTHONHASHSEED", "random")
    project.add_eval("shapes")
    project.write("own/mine.csv", f"image,caption,negative_caption\n{project.image(0)},true,no")
    recorded = []
    for options in (
        ["--vlm-benchmark=sugarcrepe/add_obj", "--vlm-limit=5", "--vlm-seed=3"],
        ["--vlm-benchmark=sugarcrepe/swap_att", "--vlm-limit=8"],
        ["--vlm-benchmark=own/mine.csv"],
        ["--vlm-benchmark=scenes/objects", "--vlm-limit=2", "--vlm-seed=1"],
    ):
        assert project.run(*options, RECORD).ret == 0
        recorded += rows(project)
    result = project.run(*workers)
    assert result.ret == 0, output(result)
    assert rows(project) == sorted(recorded)
    assert "Not in the record, so run only with --vlm-benchmark NAME or all: shapes" in output(
        result
    )

    assert project.run("--vlm-benchmark=mine").ret == 0
    assert project.run(paths=["evals/test_sugarcrepe.py"]).ret == 0
    assert {benchmark for benchmark, _, _ in rows(project)} == {"sugarcrepe"}
    (project.path / "own/mine.csv").unlink()
    assert project.run().ret != 0


def test_a_new_projects_only_eval_file_runs_until_something_else_is_recorded(project):
    (project.path / "evals/test_sugarcrepe.py").unlink()
    assert main(["init"]) == 0
    assert project.run("--vlm-limit=2").ret == 0
    assert {benchmark for benchmark, _, _ in rows(project)} == {"scenes"}
    assert [project.run(*more).ret for more in (["--vlm-benchmark=sugarcrepe", RECORD], [])] == [
        0,
        0,
    ]
    assert {benchmark for benchmark, _, _ in rows(project)} == {"sugarcrepe"}


def test_what_the_user_gives_wins(project):
    assert project.run("--vlm-limit=5", RECORD).ret == 0
    assert project.run("--vlm-limit=all", "--vlm-no-gate").ret == 0
    assert len(rows(project)) == 84
    result = project.run("--vlm-seed=1")
    assert (result.ret, "not comparable" in output(result)) == (1, True)


def test_shots_scorer_and_dtype_are_the_records(project):
    project.write(
        "mine.py",
        "class Model:\n"
        "    fingerprint = '1'\n"
        "    def __init__(self, dtype): pass\n"
        "    def answer_log_probs(self, prompts, answers):\n"
        "        return [[-1 - len(prompt.text) % 7 / 10, -1] for prompt in prompts]\n",
    )
    options = "--shots=1", "--vlm-scorer=yes", "--vlm-dtype=float16", "--vlm-limit=2"
    assert (
        project.run("--vlm-benchmark=shapes/objects", *options, RECORD, model="py:mine:Model").ret
        == 0
    )
    assert project.run(model="py:mine:Model").ret == 0
    (run,) = json.loads((project.path / "out/summary.json").read_text())["runs"]
    assert (run["shots"], run["model_facts"]["dtype"]) == (1, "float16")
    assert project.results()[0]["scorer"] == "yes"


def test_a_model_without_a_record_is_run_like_the_one_with(project):
    assert project.run("--vlm-benchmark=sugarcrepe/add_obj", "--vlm-limit=3", RECORD).ret == 0
    assert project.run(f"--model={CHOOSER}").ret == 0
    assert len(project.results()) == 6
    project.setenv("CI", "true")
    assert project.run(model=CHOOSER).ret == 1


def test_every_recorded_number_of_shots_is_run(project):
    options = "--vlm-benchmark=shapes/objects", "--vlm-limit=2", "--shots=0,1", RECORD
    assert project.run(*options, model=CHOOSER).ret == 0
    assert project.run(model=CHOOSER).ret == 0
    assert {row["shots"] for row in project.results()} == {0, 1}
    assert project.run("--shots=0", model=CHOOSER).ret == 0


def test_a_model_whose_eval_file_is_gone_does_not_vanish_beside_another(project):
    project.add_eval("shapes")
    assert project.run("--vlm-benchmark=sugarcrepe", RECORD).ret == 0
    assert (
        project.run("--vlm-benchmark=shapes/objects", "--vlm-limit=2", RECORD, model=CHOOSER).ret
        == 0
    )
    (project.path / "evals/test_shapes.py").unlink()
    assert project.run(f"--model={CHOOSER}").ret == 1


def test_the_wrong_folder_does_not_turn_the_gate_off(project, monkeypatch):
    assert project.run(RECORD).ret == 0
    project.setenv("FAKE_WRONG", ".")
    assert project.run("--vlm-shard=1/1", out="shard").ret == 0
    monkeypatch.chdir("evals")
    assert project.run(paths=["."]).ret == 1
    assert main(["merge", "../shard", "--out=whole"]) == 4


@pytest.mark.parametrize("version", [1, 2])
def test_what_a_release_stored_opens_and_still_gates(project, version):
    shutil.copytree(STORED / f"format-{version}", project.path, dirs_exist_ok=True)
    shutil.copy(STORED / "stored_model.py", project.path)
    project.add_eval("shapes")
    gate = {"model": "py:stored_model:Model"}
    assert project.run("--vlm-baseline=stored", **gate).ret == 0
    (judgement,) = read_judgements(project.path / "out")
    total = judgement.verdicts[-1]
    assert (total.reason, total.no_worse_than, total.threshold) == ("identical", 1.5, 10)
    assert project.scores() == project.scores("base")

    assert main(["merge", "shard1", "shard2", "--out=whole"]) == 0
    assert [main(["compare", "base", other]) for other in ("out", "whole", "damaged")] == [0, 0, 1]
    (old,) = read_judgements(project.path / "damaged")
    assert (len(old.verdicts), old.verdicts[0].change.new) == (7, 25)
    assert main(["report", "base", "damaged"]) == main(["table", "base", "damaged"]) == 0

    assert project.run("--vlm-baseline=stored", RECORD, **gate).ret == 0
    project.setenv("STORED_DAMAGE", "0.7")
    assert project.run("--vlm-baseline=stored", **gate).ret == 1
