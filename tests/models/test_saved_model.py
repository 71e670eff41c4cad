"""The model that is scored is the one that was saved, or the checkpoint is refused."""

import json
import shutil

import numpy as np
import pytest

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.prompting.prompt import Prompt
from tests.support.adapters import save_lora
from tests.support.contrastive_scoring import cosines, loaded, spec_of, transformers_cosines


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def weights_in(folder):
    from safetensors.torch import load_file

    return load_file(next(folder.glob("*model.safetensors")))


def add_weight(folder, name):
    import torch
    from safetensors.torch import save_file

    weights = {key: value.clone() for key, value in weights_in(folder).items()}
    save_file(weights | {name: torch.ones(2, 2)}, next(folder.glob("*model.safetensors")))


@pytest.mark.parametrize("form", ["shards", "bin", "on the Hub"])
def test_new_weights_beside_old_ones_are_refused(tiny, own_clip, hub_cache, form):
    import torch
    from transformers import AutoModel

    new, text = AutoModel.from_pretrained(tiny(seed=1)), f"hf:{own_clip}"
    if form == "bin":
        torch.save(new.state_dict(), own_clip / "pytorch_model.bin")
    else:
        new.save_pretrained(own_clip, max_shard_size="50KB")
    if form == "on the Hub":
        hub_cache("lab/clip", own_clip)
        text = "hf:lab/clip"
    with pytest.raises(UsageError, match=r"several sets of weights that differ: model\.safet"):
        loaded(text)


def test_a_second_copy_or_a_leftover_index_is_no_obstacle(tiny, own_clip, rows):
    import torch

    older_release = {"text_model.embeddings.position_ids": torch.arange(77)[None]}
    torch.save(weights_in(tiny()) | older_release, own_clip / "pytorch_model.bin")
    index = {"weight_map": {"logit_scale": "model-00001-of-00002.safetensors"}}
    (own_clip / "model.safetensors.index.json").write_text(json.dumps(index))
    found = cosines(loaded(f"hf:{own_clip}"), rows)
    np.testing.assert_allclose(found, transformers_cosines(tiny(), rows), atol=1e-5)


def test_a_new_adapter_beside_an_old_one_is_refused(tiny, tmp_path):
    import torch
    from transformers import AutoModel

    save_lora(AutoModel.from_pretrained(tiny()), tmp_path)
    newer = {name: weight * 2 for name, weight in weights_in(tmp_path).items()}
    torch.save(newer, tmp_path / "adapter_model.bin")
    with pytest.raises(UsageError, match="several sets of weights that differ"):
        loaded(f"hf:{tmp_path}")


@pytest.mark.parametrize("name", ["open_clip_pytorch_model.bin", "epoch_9.pt"])
def test_new_open_clip_weights_beside_old_ones_are_refused(tiny, tmp_path, name):
    import torch

    folder = shutil.copytree(tiny("open_clip"), tmp_path / "both")
    for file in ("config.json", "model.safetensors"):  # As LAION's repositories have.
        shutil.copy(tiny() / file, folder)
    torch.save(weights_in(tiny("open_clip")), folder / name)
    loaded(f"open_clip:local-dir:{folder}")
    torch.save(weights_in(tiny("open_clip", 1)), folder / name)
    with pytest.raises(UsageError, match=f"several sets of weights that differ: .*{name}"):
        loaded(f"open_clip:local-dir:{folder}")


def test_unused_weights_are_refused_unless_known_or_listed_as_harmless(own_clip, presets):
    add_weight(own_clip, "v_head.summary.weight")
    loaded(f"hf:{own_clip}")
    add_weight(own_clip, "text_projection.input_quantizer._amax")
    with pytest.raises(UsageError, match=r"would not use: text_projection\.input_quantizer\._amax"):
        loaded(f"hf:{own_clip}")
    loaded("mine", presets("mine: {model: hf:clip, ignore_weights: ['*._amax']}"))


def test_an_adapter_with_a_weight_that_peft_would_not_use_is_refused(tiny, tmp_path):
    from transformers import AutoModel

    save_lora(AutoModel.from_pretrained(tiny()), tmp_path)
    add_weight(tmp_path, "base_model.model.extra_head.weight")
    with pytest.raises(UsageError, match="extra_head"):
        loaded(f"hf:{tmp_path}")


@pytest.mark.parametrize("name", ["modelopt_state.pth", "non_lora_state_dict.bin"])
def test_part_of_a_model_in_a_file_that_transformers_does_not_read_is_refused(own_clip, name):
    import torch

    torch.save({}, own_clip / name)
    loaded(f"hf:{own_clip}")
    torch.save({"merger.weight": torch.ones(2)}, own_clip / name)
    with pytest.raises(UsageError, match=f"keeps part of its model in {name}"):
        loaded(f"hf:{own_clip}")


def test_a_quantisation_that_transformers_would_skip_is_refused(own_clip):
    edit(own_clip / "config.json", quantization_config={"quant_method": "homemade"})
    with pytest.raises(UsageError, match="quantised with 'homemade', which transformers cannot"):
        loaded(f"hf:{own_clip}")


def test_merged_weights_do_not_get_the_presets_adapter_again(tiny, rows, presets, tmp_path):
    from transformers import AutoModel

    merged = save_lora(AutoModel.from_pretrained(tiny()), tmp_path / "lora").merge_and_unload()
    merged.save_pretrained(tmp_path / "merged")
    file = presets(f"tuned: {{model: 'hf:{tiny()}', adapter: lora}}")
    found = cosines(loaded(f"tuned@{tmp_path}/merged", file), rows)
    np.testing.assert_allclose(found, transformers_cosines(tiny(), rows, merged), atol=1e-5)


@pytest.fixture(scope="module")
def llava(tmp_path_factory):
    from tests.support.tiny_generative import tiny_llava

    return tiny_llava(tmp_path_factory.mktemp("llava"))


@pytest.fixture
def tuned(llava, tmp_path, presets):
    """Copies the weights and the named files of the preset `base`, and loads them with `load()`."""
    base = shutil.copytree(llava, tmp_path / "base")
    (folder := tmp_path / "tuned").mkdir()

    class Tuned:
        template = "Tuned. " + (llava / "chat_template.jinja").read_text()

        def __init__(self, *names):
            self.folder, self.base = folder, base
            for name in ("config.json", "model.safetensors", *names):
                shutil.copy(llava / name, folder)

        def load(self):
            return loaded(f"base@{folder}", presets("base: {model: hf:base}"))

        def prompt(self):
            return self.load().render(Prompt((), ("a dog",)))

    return Tuned


@pytest.mark.parametrize(
    ("place", "others"),
    [
        ("tokenizer_config.json", ["tokenizer.json"]),
        ("tokenizer_config.json", []),
        ("tokenizer_config.json", ["tokenizer.json", "processor_config.json"]),
        ("processor_config.json", []),
    ],
)
def test_a_chat_template_inside_a_config_wins(tuned, place, others):
    checkpoint = tuned(place, *others)
    edit(checkpoint.folder / place, chat_template=checkpoint.template)
    assert "Tuned. " in checkpoint.prompt()


def test_the_preset_lends_its_template_to_a_processor_without_one(tuned):
    checkpoint = tuned("tokenizer.json", "tokenizer_config.json", "processor_config.json")
    (checkpoint.base / "chat_template.jinja").write_text(checkpoint.template)
    assert "Tuned. " in checkpoint.prompt()


@pytest.mark.parametrize("others", [[], ["processor_config.json"]])
def test_a_text_only_template_copied_from_the_base_tokenizer_does_not_win(tuned, others):
    checkpoint = tuned("tokenizer.json", "tokenizer_config.json", *others)
    (checkpoint.base / "chat_template.jinja").unlink()
    legacy = json.dumps({"chat_template": checkpoint.template})
    (checkpoint.base / "chat_template.json").write_text(legacy)
    for folder in (checkpoint.base, checkpoint.folder):
        edit(folder / "tokenizer_config.json", chat_template="{{ messages[0].content }}")
    assert "Tuned. " in checkpoint.prompt()


def test_a_checkpoints_settings_win_without_the_files_that_they_apply_to(tuned):
    checkpoint = tuned("tokenizer_config.json")
    edit(checkpoint.folder / "tokenizer_config.json", model_max_length=123)
    (checkpoint.folder / "processor_config.json").write_text('{"num_additional_image_tokens": 7}')
    from pytest_vlmcomp.models.backends.hf.loading import load_processor

    file = checkpoint.folder.with_name("models.yaml")
    file.write_text("base: {model: hf:base}")
    processor = load_processor(spec_of(f"base@{checkpoint.folder}", file))
    assert processor.num_additional_image_tokens == 7
    assert processor.tokenizer.model_max_length == 123
