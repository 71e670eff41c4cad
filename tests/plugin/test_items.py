"""Items, ids, selection and batching."""

import json

import pytest

from tests.support.project import CHOOSER, ENCODER, output


def test_collection_lists_readable_ids_and_touches_neither_model_nor_image(project):
    project.image(0).write_bytes(b"not an image")
    result = project.run("--collect-only", "-q", "--shots=0,1", "--vlm-demos=drawn", model=CHOOSER)
    ids = [line for line in result.outlines if "::" in line]
    assert (result.ret, len(set(ids))) == (0, 2 * 84)
    name = "py-tests.support.fake_models-Chooser"
    assert f"evals/test_sugarcrepe.py::test_sugarcrepe[{name}-1-shot-drawn-swap_obj-3]" in ids
    assert not project.events("load")
    assert not (project.path / "out").exists()


def test_workers_give_the_serial_results_in_the_same_batches(project):
    project.setenv("PYTHONHASHSEED", "random")
    project.make_sugarcrepe(images=40)
    project.setenv("FAKE_WRONG", "add_obj 1")
    assert project.run("--vlm-no-cache", out="serial").ret == 0
    serial_batches = sorted(event["texts"] for event in project.events("texts"))
    assert project.run("--vlm-no-cache", "-n", "2").ret == 0

    assert project.results() == project.results("serial")
    assert sorted(event["texts"] for event in project.events("texts")) == serial_batches
    assert len(project.encoded()) == len(set(project.encoded())) == 2 * 280
    assert sum(event["count"] for event in project.events("images")) == 40
    assert len({event["pid"] for event in project.events("texts")}) == 2
    assert project.metrics()["sugarcrepe/add_obj"]["accuracy"] == 100 * 29 / 40


def test_a_wrong_answer_passes_and_the_run_says_what_it_did(project):
    project.setenv("FAKE_WRONG", "swap_att")
    result = project.run()
    result.assert_outcomes(passed=84, skipped=1)
    result.stdout.fnmatch_lines(["*0-shot: sugarcrepe (84 rows, a sample; cosine)"])
    assert "--vlm-update-baseline" in output(result)
    row = next(row for row in project.results() if row["subset"] == "swap_att")
    assert {
        key: row[key] for key in ("shots", "demos", "scorer", "benchmark", "id", "correct")
    } == {
        "shots": 0,
        "demos": None,
        "scorer": "cosine",
        "benchmark": "sugarcrepe",
        "id": "0",
        "correct": False,
    }


def test_k_scores_only_what_it_selects(project):
    project.run("-k", "swap_obj")
    assert len(project.encoded()) == 24
    assert {row["subset"] for row in project.results()} == {"swap_obj"}


def test_two_tests_of_one_example_share_its_score(project, workers):
    project.write(
        "evals/test_must.py",
        "import pytest\n"
        "@pytest.mark.vlm_benchmark('sugarcrepe')\n"
        "def test_must(vlm, example):\n"
        "    assert vlm.evaluate(example).correct\n",
    )
    project.setenv("FAKE_WRONG", r"swap_att 3\.")
    project.run(*workers).assert_outcomes(passed=167, failed=1, skipped=1)
    assert len(project.encoded()) == 168
    assert len(project.results()) == 84


def test_an_altered_example_is_scored_but_not_counted(project):
    project.write(
        "evals/test_sugarcrepe.py",
        "import dataclasses, pytest\n"
        "@pytest.mark.vlm_benchmark('sugarcrepe')\n"
        "def test_it(vlm, example):\n"
        "    assert vlm.evaluate(example).correct\n"
        "    turned = dataclasses.replace(example, captions=example.captions[::-1])\n"
        "    assert not vlm.evaluate(turned).correct\n",
    )
    assert project.run("--vlm-limit=1").ret == 0
    assert project.metrics()["sugarcrepe/all"]["accuracy"] == 100


def test_each_model_loads_once_and_contrastive_shots_are_left_out(project):
    result = project.run(f"--model={CHOOSER}", "--shots", "0,1,5", "--vlm-demos", "drawn")
    assert result.ret == 0
    assert len(project.events("load")) == 2
    runs = json.loads((project.path / "out" / "summary.json").read_text())["runs"]
    assert [(run["model"][-7:], run["shots"]) for run in runs] == [
        ("Encoder", 0),
        ("Chooser", 0),
        ("Chooser", 1),
        ("Chooser", 5),
    ]
    assert "has no 5-shot mode" in output(result)
    images = {
        text.count("<image>") for event in project.events("prompts") for text in event["texts"]
    }
    assert images == {1, 2, 6}


def test_ini_keys_are_defaults_for_options(project):
    project.write("pytest.ini", "[pytest]\nvlm_limit = 3\nvlm_benchmark = sugarcrepe/add_att\n")
    project.run()
    assert len(project.results()) == 3
    project.run("--vlm-limit=5")
    assert len(project.results()) == 5


def test_a_projects_presets_are_found(project):
    project.write("evals/models.yaml", f"mine:\n  model: {ENCODER}\n")
    assert project.run(model="mine").ret == 0
    assert project.results()[0]["model"] == "mine"


def test_show_prints_one_examples_prompts_and_scores(project, workers):
    result = project.run("--vlm-show=swap_obj/3", *workers, model=CHOOSER)
    result.stdout.fnmatch_lines(
        [
            "<image>Given this image and two candidate captions*",
            "A. true swap_obj 3.",
            "B. false swap_obj 3.",
            "A. false swap_obj 3.",
            "scores for image 0: 0.000000  -0.750000",
        ]
    )
    assert len(project.results()) == 1


def test_blind_shows_a_model_that_ignores_the_image(project):
    assert project.run("--vlm-blind").ret == 0
    assert all(row["blind_scores"] == row["scores"] for row in project.results())


def test_unavailable_data_is_one_skip_unless_it_was_asked_for(project, workers):
    project.add_eval("winoground")
    result = project.run(*workers)
    result.assert_outcomes(passed=84, skipped=2)
    assert output(result).count("Not run: winoground") == 1
    assert project.run("--vlm-benchmark=winoground", *workers).ret == 1


@pytest.mark.parametrize("first", ["vlmcomp", "xdist"])
def test_auto_is_one_worker_without_a_gpu_whichever_plugin_loads_first(project, first):
    project.delenv("PYTEST_XDIST_AUTO_NUM_WORKERS", raising=False)
    result = project.run("-p", first, "-n", "auto", "--vlm-device=cpu", "--vlm-limit=1", "-v")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["1 worker [[]7 items[]]"])
