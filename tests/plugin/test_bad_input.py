"""Bad input gets one message and a non-zero exit."""

import pytest

from tests.support.project import CHOOSER, ENCODER, output

BASELINE = "baselines/py-tests.support.fake_models-Encoder/0-shot.yaml"


def assert_refused(result, message):
    assert result.ret == 4
    assert output(result).count(message) == 1
    assert "Traceback" not in output(result)


@pytest.mark.parametrize(
    ("model", "args", "message"),
    [
        ("siglp", [], "'siglip'"),
        (ENCODER, ["--vlm-benchmark=sugarcrepe/swap_at"], "swap_att'"),
        (ENCODER, ["--shots=5"], "Nothing is left to run"),
        (ENCODER, ["--shots=five"], "takes a whole number"),
        (ENCODER, ["--vlm-limit=1", "--vlm-limit", "2"], "given twice, as 1 and as 2"),
        (ENCODER, ["--vlm-no-worse-than=some"], "expected a number"),
        (CHOOSER, ["--shots=0", "--vlm-shots=5"], "write --vlm-shots 0,5"),
        (ENCODER, ["--vlm-limit=0"], "at least 1"),
        (ENCODER, ["--vlm-shard=3/2"], "from 1 to N"),
        (ENCODER, ["--vlm-shard=1/2", "--vlm-update-baseline"], "vlmcomp merge"),
        (ENCODER, ["--vlm-data=nowhere"], "does not exist"),
        (ENCODER, ["--vlm-show=9999"], "No example"),
        (ENCODER, ["-n", "2", "--dist=loadscope"], "plain -n"),
        (CHOOSER, ["--vlm-scorer=choise"], "'choice'"),
        (CHOOSER, ["--vlm-scorer=generate"], "needs generate()"),
        (CHOOSER, ["--shots=9", "--vlm-demos=drawn"], "has 8 demonstrations"),
    ],
)
def test_options(project, model, args, message):
    assert_refused(project.run(*args, model=model), message)


def test_no_model(project, workers):
    assert_refused(project.run(*workers, model=None), "Say which model")


def test_an_unknown_benchmark(project, workers):
    assert_refused(project.run("--vlm-benchmark=sugarcreep", *workers), "'sugarcrepe'?")


def test_a_model_that_fails_to_load(project, workers):
    result = project.run(*workers, model="py:tests.support.fake_models:broken")
    assert_refused(result, "the weights are on fire")


def test_a_model_that_fails_its_first_check_is_loaded_once(project):
    project.write(
        "mine.py",
        "from tests.support.fake_models import Chooser\n"
        "class Mine(Chooser):\n"
        "    def check_fits(self, prompts): raise ValueError('no tokenizer')\n",
    )
    assert_refused(project.run(model="py:mine:Mine"), "ValueError: no tokenizer")
    assert len(project.events("load")) == 1


def test_a_checkpoint_that_cannot_be_identified(project):
    project.write("ckpt/config.json", '{"model_type": "clip"}')
    project.write("ckpt/model.safetensors.index.json", '{"weight_map": []}')
    for name in ("preprocessor_config.json", "tokenizer_config.json"):
        project.write(f"ckpt/{name}", "{}")
    assert_refused(project.run(model="hf:ckpt"), "Cannot use model 'hf:ckpt'")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("thresholds:\n  sugarcrepe/swap_at: 70\n", "'sugarcrepe/swap_att'"),
        ("thresholds:\n  sugarcreep/swap_att: 70\n", "'sugarcrepe/swap_att'"),
        ("thresholds: [\n", "0-shot.yaml"),
    ],
)
def test_a_bad_baseline_is_refused_before_the_model_loads(project, text, message):
    project.write(BASELINE, text)
    assert_refused(project.run(), message)
    assert not project.events("load")


def test_two_models_for_one_record_are_refused_before_either_loads(project):
    result = project.run(f"--model={CHOOSER}", "--vlm-baseline=one", "--vlm-update-baseline")
    assert_refused(result, "would both be recorded")
    assert not project.events("load")


def test_a_demonstration_from_the_benchmark_is_refused(project):
    (project.path / "copy.png").write_bytes(project.image(3).read_bytes())
    project.write(
        "mine.yaml", "demonstrations:\n- {image: copy.png, caption: red, negative_caption: blue}\n"
    )
    assert_refused(project.run("--shots=1", "--vlm-demos=mine.yaml", model=CHOOSER), "is also in")


def test_a_model_without_evals_is_not_green(project):
    project.write("tests/test_own.py", "def test_own(): pass")
    assert_refused(project.run(paths=["tests"]), "no test here has")
