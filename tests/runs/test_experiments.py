"""The experiment options, from the settings to the prompts that a model gets."""

import json
import re
from dataclasses import astuple

import pytest
from PIL import Image

from pytest_vlmcomp import evaluate, load_model
from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.models.spec import ModelSpec
from pytest_vlmcomp.results.store import read_run
from pytest_vlmcomp.runs.planning import plan_benchmark
from pytest_vlmcomp.runs.request import ModelLookup, build_settings
from pytest_vlmcomp.tables.reference import TableRef
from tests.support.project import CHOOSER, output

MODEL = ModelSpec("model", "model", "py", "", "generative")
NEAREST = f"nearest:py:{__name__}:ByRed"
BY_RED = f"py-{__name__}-ByRed"
REDS = (0, 10, 30, 70, 150, 250)


class ByRed:
    def encode_images(self, images):
        return [[image.getpixel((0, 0))[0], 255] for image in images]

    def encode_texts(self, texts):
        raise AssertionError("only images are compared")


@pytest.fixture
def table(tmp_path):
    """Two rows for each picture."""
    lines = ["id,image,caption,negative_caption"]
    for red in REDS:
        Image.new("RGB", (8, 8), (red, 0, 0)).save(tmp_path / f"{red}.png")
        lines += [f"{red}{x},{red}.png,true {red}{x} {{b}},false {red}{x}" for x in "xy"]
    (tmp_path / "reds.csv").write_text("\n".join(lines))
    return tmp_path / "reds.csv"


def plan(table, model=MODEL, **settings):
    settings = build_settings(ModelLookup(), **{"shots": (2,), "demos": (str(table),), **settings})
    plans = plan_benchmark(TableRef.of(table), [model], settings)
    return {plan.mode.name: plan.tasks[0] for plan in plans}


def prompts(task):
    return {row.id: task.scorer.prompts(row)[0] for row in task.subset.examples}


def shown(task):
    return {id_: [p.name for p in prompt.pictures[:-1]] for id_, prompt in prompts(task).items()}


def worded(table, text, **settings):
    (table.parent / "mine.yaml").write_text(text)
    (task,) = plan(table, prompts=(table.parent / "mine.yaml",), **settings).values()
    return task


def test_every_option_is_in_the_name_and_the_method(table):
    (table.parent / "terse.yaml").write_text("system: Be terse.")
    tasks = plan(
        table,
        shots=(0, 2),
        scorers=("choice", "yes"),
        prompts=(None, table.parent / "terse.yaml"),
        selectors=("random", NEAREST),
        ablations=(None, "text-only", "flipped"),
        draws=2,
    )
    assert len(tasks) == len({astuple(task.method) for task in tasks.values()}) == 4 + 4 * 2 * 3 * 2
    assert {"0-shot+yes", f"2-shot-reds+nearest-{BY_RED}+flipped+prompt-terse+yes+draw2"} < set(
        tasks
    )


def test_the_first_draw_is_the_usual_one_and_all_have_the_same_rows(table):
    (usual,) = plan(table, demos=("drawn",), limit=4).values()
    draws = list(plan(table, demos=("drawn",), limit=4, draws=3).values())
    assert usual.mode.name == "2-shot-drawn"
    assert (draws[0].method, prompts(draws[0])) == (usual.method, prompts(usual))
    assert {task.subset.examples for task in draws} == {usual.subset.examples}
    assert len({task.method.demonstrations for task in draws}) == 3


@pytest.mark.parametrize("select", ["random", NEAREST])
def test_a_row_is_never_shown_its_own_image_or_one_twice(table, select):
    copy = table.with_name("copies.csv")
    copy.write_text(table.read_text().replace(".png", "-copy.png"))
    for red in REDS:
        (table.parent / f"{red}-copy.png").write_bytes((table.parent / f"{red}.png").read_bytes())
    options = {"demos": (str(copy),), "selectors": (select,), "draws": 3}
    for task in plan(table, shots=(5,), **options).values():
        for id_, names in shown(task).items():
            assert sorted(names) == sorted(f"{r}-copy.png" for r in REDS if r != int(id_[:-1]))
    with pytest.raises(UsageError, match="only 5 different image"):
        plan(table, shots=(6,), **options)


def test_rows_share_a_random_draw_unless_it_holds_their_image(table):
    (task,) = plan(table, shots=(1,)).values()
    prefixes = [prompt.prefix for prompt in prompts(task).values()]
    assert sorted(map(prefixes.count, set(prefixes))) == [2, 10]


def test_a_selector_that_ranks_otherwise_is_another_method(table, monkeypatch):
    nearest = {"selectors": (NEAREST,)}
    (before,) = plan(table, **nearest).values()
    scrambled = lambda _, images: [[i.getpixel((0, 0))[0] % 47, 255] for i in images]  # noqa: E731
    monkeypatch.setattr(ByRed, "encode_images", scrambled)
    assert plan(table, **nearest)[before.mode.name].method != before.method


def test_the_nearest_stands_last_and_a_limit_leaves_the_method(table):
    nearest = {"selectors": (NEAREST,)}
    (task,) = plan(table, **nearest).values()
    assert shown(task)["0x"] == ["30.png", "10.png"]
    assert shown(task)["70y"] == ["10.png", "30.png"]
    assert shown(task)["250x"] == ["70.png", "150.png"]
    assert plan(table, limit=2, **nearest)[task.mode.name].method == task.method


def test_a_broken_image_of_a_row_does_not_stop_the_search(table):
    (table.parent / "0.png").write_text("no image")
    nearest = {"selectors": (NEAREST,)}
    assert plan(table, demos=("drawn",), **nearest)
    with pytest.raises(UsageError, match="The 'reds' demonstrations: Cannot read image"):
        plan(table, **nearest)


@pytest.mark.parametrize(
    ("scorer", "answer"), [("choice", r"(?<=correct caption is: )[AB]"), ("yes", r"Yes|No")]
)
def test_an_ablation_changes_one_thing(table, scorer, answer):
    tasks = plan(table, scorers=(scorer,), ablations=(None, "text-only", "flipped"))
    whole, bare, wrong = (prompts(task)["0x"] for task in tasks.values())
    assert bare.pictures == whole.pictures[-1:]
    assert bare.text == whole.text.replace("<image>", "", 2)
    other = {"A": "B", "B": "A", "Yes": "No", "No": "Yes"}
    assert wrong.text == re.sub(answer, lambda found: other[found[0]], whole.text) != whole.text
    assert wrong.pictures == whole.pictures


def test_a_model_that_takes_one_image_can_have_text_only_demonstrations(table):
    model = ModelSpec("model", "model", "py", "", "generative", max_images=1)
    assert list(plan(table, model, ablations=(None, "text-only"))) == ["2-shot-reds+text-only"]


def test_own_wording_goes_round_captions_that_stay_text(table):
    task = worded(
        table,
        'system: Be terse.\nchoice: |\n  {"A": "{a}", "B": "{b}"}\nbefore_demonstrations: Look.\n'
        "demonstration: '{question} -> {answer}'\nafter_demonstrations: Now you.\n",
        shots=(1,),
    )
    prompt = prompts(task)["0x"]
    assert prompt.system == "Be terse."
    assert re.fullmatch(
        r'Look.\n<image>\{"A": .*\} -> [AB]\nNow you.\n'
        r'<image>\{"A": "true 0x \{b\}", "B": "false 0x"\}',
        prompt.text,
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("question: Is it so?", r"line 1.*must hold \{caption\}"),
        ("question: Is it {{caption}}?", "single braces"),
        ("choice: '{a} or {c}'", r"\{c\} is unknown"),
        ("qestion: '{caption}'", "Did you mean 'question'"),
        ("question: <image> {caption}", "leave the image out"),
        ("# nothing", "sets nothing"),
    ],
)
def test_a_bad_prompt_file_is_refused(table, text, message):
    with pytest.raises(UsageError, match=message):
        worded(table, text)


@pytest.mark.parametrize("text", ["nearest", "closest:siglip", "nearest:smolvlm"])
def test_a_bad_selection_is_refused(text):
    with pytest.raises(UsageError, match="such as nearest:siglip"):
        build_settings(ModelLookup(), selectors=(text,))


def test_a_set_may_still_be_written_in_json(table):
    entry = {"image": "extra.png", "caption": "one", "negative_caption": "other"}
    Image.new("RGB", (8, 8), "blue").save(table.parent / "extra.png")
    table.with_name("set.json").write_text(json.dumps({"demonstrations": [entry]}))
    assert list(plan(table, shots=(1,), demos=(str(table.with_name("set.json")),))) == [
        "1-shot-set.json"
    ]


def test_a_study_runs_is_stored_and_comes_back_from_the_cache(project, workers):
    project.write("mine.yaml", "question: '{caption}?'")
    args = (
        *("--shots=0,2", "--vlm-demos=sugarcrepe", "--vlm-draws=2", "--vlm-limit=3"),
        *("--vlm-prompt=mine.yaml", f"--vlm-select={NEAREST}", *workers),
    )
    result = project.run(*args, model=CHOOSER)
    assert result.ret == 0, output(result)
    assert "mine sets nothing that `choice` uses" in output(result)
    assert len(project.events("load")) <= (2 if workers else 1)
    runs = read_run(project.path / "out").runs
    assert [(run.mode.nearest, run.mode.prompt, run.mode.draw) for run in runs] == [
        (None, "mine", None),
        (BY_RED, "mine", 1),
        (BY_RED, "mine", 2),
    ]
    if not workers:
        assert project.run(*args, model=CHOOSER).ret == 0
        assert all(row["cached"] for row in project.results())


def test_show_prints_the_rows_own_prompt_and_the_command_line_replaces_addopts(project):
    project.write("mine.yaml", "system: Be terse.")
    project.write("pytest.ini", "[pytest]\naddopts = --vlm-scorer yes\nvlm_prompt = mine.yaml")
    args = "--shots=2", "--vlm-demos=sugarcrepe", f"--vlm-select={NEAREST}", "--vlm-scorer=choice"
    result = project.run(*args, "--vlm-show=swap_obj/0", model=CHOOSER)
    (asked,) = project.events("prompts")
    assert all(f"system: Be terse.\n{text}" in output(result) for text in asked["texts"])
    assert f"2-shot-sugarcrepe+nearest-{BY_RED}+prompt-mine, choice" in output(result)


def test_evaluate_knows_the_projects_presets_for_nearest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "evals").mkdir()
    (tmp_path / "evals/models.yaml").write_text(f"picker: {{model: '{NEAREST[8:]}'}}")
    options = {"shots": 1, "limit": 1, "select": "nearest:picker"}
    result = evaluate(CHOOSER, "shapes/objects", **options)
    assert result.run.runs[0].mode.nearest == "picker"

    (tmp_path / "evals/models.yaml").rename("other.yaml")
    result = evaluate(load_model(CHOOSER, presets="other.yaml"), "shapes/objects", **options)
    assert result.run.runs[0].mode.nearest == "picker"
