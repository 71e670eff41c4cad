"""From a spec or a line of models.yaml to the model that it names."""

import pytest

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.models.presets import read_presets
from pytest_vlmcomp.prompting.templates import Templates
from pytest_vlmcomp.scoring.choosing import scorer_for
from pytest_vlmcomp.scoring.scorer import Setup
from tests.support.contrastive_scoring import spec_of


@pytest.mark.parametrize(
    ("name", "source", "kind"),
    [
        ("siglip", "google/siglip-base-patch16-224", "contrastive"),
        ("smolvlm", "HuggingFaceTB/SmolVLM-256M-Instruct", "generative"),
        ("smolvlm-500m", "HuggingFaceTB/SmolVLM-500M-Instruct", "generative"),
        ("llava", "llava-hf/llava-1.5-7b-hf", "generative"),
    ],
)
def test_a_built_in_preset_resolves_without_the_hub(hub_cache, name, source, kind):
    spec = spec_of(name)
    assert (spec.name, spec.preset, spec.source, spec.kind) == (name, name, source, kind)
    assert spec.processor_options == ({"do_image_splitting": False} if "smol" in name else {})


def test_other_weights_keep_the_name_and_settings_but_not_the_published_figures(
    tmp_path, monkeypatch
):
    (tmp_path / "ckpt").mkdir()
    (tmp_path / "ckpt" / "config.json").write_text('{"model_type": "idefics3"}')
    monkeypatch.chdir(tmp_path)
    spec = spec_of("smolvlm@./ckpt")
    assert (spec.name, spec.preset, spec.source) == ("smolvlm", None, str(tmp_path / "ckpt"))
    assert spec.processor_options["do_image_splitting"] is False


@pytest.mark.parametrize(
    ("model", "named", "paper", "used"),
    [
        ("smolvlm", None, False, "yes"),
        ("smolvlm-500m", None, False, "yes"),
        ("mine", None, False, "yes"),
        ("llava", None, False, "choice"),
        ("smolvlm", "choice", False, "choice"),
        ("smolvlm", None, True, "generate"),
    ],
)
def test_a_presets_scorer_is_only_the_default(presets, model, named, paper, used):
    spec = spec_of(model, presets("mine: {model: openai:m, scorer: yes}"))
    assert scorer_for(named, False, Setup(Templates(paper=paper)), spec.scorer).name == used


def test_a_spec_names_its_baseline():
    assert spec_of("openai:lab/my model:v1.5").name == "openai-lab-my-model-v1.5"


def test_a_preset_extends_another_with_paths_relative_to_the_file(presets, tmp_path):
    file = presets(
        "small: {model: tuned, quantize: int8}\n"
        "tuned: {model: smolvlm@./ckpt, adapter: ../lora, processor_options: {do_pad: false}}"
    )
    spec = read_presets([file])["small"]
    assert (spec.name, spec.source) == ("small", str(tmp_path / "ckpt"))
    assert (spec.adapter, spec.quantize) == (str(tmp_path.parent / "lora"), "int8")
    assert spec.processor_options == {"do_image_splitting": False, "do_pad": False}


@pytest.mark.parametrize(
    ("setting", "preset"),
    [("load_options: {device_map: auto}", "llava"), ("quantize: int8", None)],
)
def test_a_changed_built_in_preset_keeps_its_figures_only_with_its_weights(
    presets, setting, preset
):
    spec = read_presets([presets(f"llava:\n  {setting}")])["llava"]
    assert (spec.source, spec.preset) == ("llava-hf/llava-1.5-7b-hf", preset)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a:\n  model: llava\n  quantise: int8", "line 3.*Did you mean 'quantize'"),
        ("a:\n  model: llava\n  quantize: int4", "line 3.*'int8'"),
        ("a:\n  model: llava\na:\n  model: siglip", "line 3.*repeated"),
        ("a:\n  model: llava\n  adapter:", "line 3: a.adapter: give it a value"),
        ("a: {model: lava}", "preset 'a'.*Did you mean 'llava'"),
        ("a: {quantize: int8}", "'model' is missing"),
        ("a: {model: b}\nb: {model: a}", "extend each other"),
        ("../a: {model: llava}", "a name holds only"),
        ("a: {model: openai:m, adapter: x}", "'adapter' does not apply to openai"),
        ("a: {model: siglip, kind: generative}", "is contrastive, not generative"),
        ("a: {model: llava, load_options: {torch_dtype: float16}}", "use --vlm-dtype"),
        ("a: {model: llava, load_options: {trust_remote_code: true}}", "preset's own"),
    ],
)
def test_a_wrong_preset_gets_a_message_that_names_the_file(presets, text, message):
    with pytest.raises(UsageError, match=rf"models\.yaml.*{message}"):
        read_presets([presets(text)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sigli", "Did you mean 'siglip'"),
        ("lab/model", "write 'hf:lab/model'"),
        ("openclip:ViT-B-32/openai", "Did you mean 'open_clip:'"),
        ("hf:", "name a model after"),
        ("llava@", "name a folder or a Hub id"),
        ("llava@./absent", "absent does not exist"),
    ],
)
def test_a_wrong_spec_gets_a_message(text, message):
    with pytest.raises(UsageError, match=message):
        spec_of(text)
