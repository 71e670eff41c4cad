"""A user's own transformers checkpoint: whole, adapted, quantised or damaged."""

import json
import shutil

import numpy as np
import pytest

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.models.loading import files_used, load_model, pending_download
from pytest_vlmcomp.models.spec import Runtime
from pytest_vlmcomp.prompting.prompt import Prompt
from tests.support.adapters import save_lora
from tests.support.contrastive_scoring import (
    cosines,
    identity,
    loaded,
    spec_of,
    transformers_cosines,
)

PROCESSOR_FILES = ("processor_config.json", "tokenizer_config.json", "tokenizer.json")


def edit_config(folder, change):
    config = json.loads((folder / "config.json").read_text())
    change(config)
    (folder / "config.json").write_text(json.dumps(config))


def answers(model, rows):
    prompts = [Prompt((), (row.images[0], row.captions[0])) for row in rows[:4]]
    return np.array(model.answer_log_probs(prompts, ("A", "B")))


@pytest.fixture(scope="module")
def llava(tmp_path_factory):
    from tests.support.tiny_generative import tiny_llava

    return tiny_llava(tmp_path_factory.mktemp("llava"))


def test_a_hub_model_is_loaded_at_the_commit_that_identifies_it(tiny, hub_cache, rows, presets):
    hub_cache("lab/clip", tiny(seed=0), "a" * 40)
    hub_cache("lab/clip", tiny(seed=1), "b" * 40)
    file = presets(f"pinned: {{model: hf:lab/clip, revision: {'a' * 40}}}")
    for text, seed, commit in (("pinned", 0, "a" * 40), ("hf:lab/clip", 1, "b" * 40)):
        assert identity(text, file).facts["weights"] == f"lab/clip@{commit}"
        expected = transformers_cosines(tiny(seed=seed), rows)
        np.testing.assert_allclose(cosines(loaded(text, file), rows), expected, atol=1e-5)


def test_hub_weights_are_fetched_only_into_the_chosen_cache(tiny, hub_cache, presets, monkeypatch):
    """`from_pretrained` alone knows of `cache_dir`, so any other request is a second download."""
    import huggingface_hub

    asked, download = [], huggingface_hub.hf_hub_download

    def recording(repository, name, **options):
        asked.append((name, options.get("cache_dir")))
        return download(repository, name, **options)

    hub_cache("lab/clip", tiny())
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", recording)
    options = {"cache_dir": huggingface_hub.constants.HF_HUB_CACHE}
    loaded("mine", presets(f"mine: {{model: hf:lab/clip, load_options: {options}}}"))
    assert ("config.json", None) in asked
    assert ("model.safetensors", None) not in asked


def test_a_download_is_announced_with_its_size(own_clip, hub_cache, monkeypatch):
    import huggingface_hub

    def no_single_file(url):
        raise huggingface_hub.errors.EntryNotFoundError(url)

    (own_clip / "model.safetensors").unlink()
    index = {"metadata": {"total_size": 14_126_854_144}, "weight_map": {"a": "1.safetensors"}}
    (own_clip / "model.safetensors.index.json").write_text(json.dumps(index))
    hub_cache("lab/large", own_clip)
    monkeypatch.setattr("pytest_vlmcomp.models.loading.is_offline", lambda: False)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", no_single_file)
    announced = pending_download(spec_of("hf:lab/large"))
    assert announced == "lab/large (14.13 GB) from the Hugging Face Hub"


def test_offline_a_model_that_is_not_on_disk_says_how_to_get_it(own_clip, hub_cache):
    (own_clip / "model.safetensors").unlink()
    hub_cache("lab/half", own_clip)
    for text in ("llava", "hf:lab/half"):
        assert pending_download(spec_of(text)) is None
        with pytest.raises(UsageError, match=r"has not been downloaded, and HF_HUB_OFFLINE.*`hf d"):
            loaded(text)


def test_bare_weights_borrow_the_presets_processor(tiny, own_clip, rows, presets):
    for name in PROCESSOR_FILES:
        (own_clip / name).unlink()
    with pytest.raises(UsageError, match="has no processor files"):
        spec_of(f"hf:{own_clip}")
    model = loaded(f"base@{own_clip}", presets(f"base: {{model: 'hf:{tiny(seed=1)}'}}"))
    np.testing.assert_allclose(cosines(model, rows), transformers_cosines(tiny(), rows), atol=1e-5)


def test_weights_overwritten_during_a_run_do_not_reach_the_loaded_model(tiny, own_clip, rows):
    model = loaded(f"hf:{own_clip}")
    with (own_clip / "model.safetensors").open("r+b") as file:
        file.write((tiny(seed=1) / "model.safetensors").read_bytes())
    np.testing.assert_allclose(cosines(model, rows), transformers_cosines(tiny(), rows), atol=1e-5)


def test_weights_overwritten_between_identifying_and_loading_are_refused(tiny, own_clip):
    before = identity(f"hf:{own_clip}")
    shutil.copy(tiny(seed=1) / "model.safetensors", own_clip)
    with pytest.raises(UsageError, match="changed after the run began"):
        load_model(spec_of(f"hf:{own_clip}"), Runtime("cpu", "float32"), before)


@pytest.mark.parametrize("route", ["preset", "folder", "other weights"])
def test_an_adapter_gives_what_peft_gives(tiny, rows, presets, tmp_path, route):
    import transformers

    adapted = save_lora(transformers.AutoModel.from_pretrained(tiny()), tmp_path / "lora")
    file = presets(f"base: {{model: 'hf:{tiny()}'}}\ntuned: {{model: base, adapter: lora}}")
    text = {"preset": "tuned", "folder": f"hf:{tmp_path}/lora"}.get(route, f"base@{tmp_path}/lora")
    expected = transformers_cosines(tiny(), rows, adapted.merge_and_unload())
    assert np.abs(expected - transformers_cosines(tiny(), rows)).max() > 0.01
    np.testing.assert_allclose(cosines(loaded(text, file), rows), expected, atol=1e-5)


def test_an_adapters_own_processor_is_used_on_a_hub_preset_too(tiny, hub_cache, presets, own_clip):
    hub_cache("lab/clip", tiny())
    file = presets("tuned: {model: hf:lab/clip, kind: contrastive, adapter: clip}")
    assert spec_of("tuned", file).processor.location == str(own_clip)


@pytest.mark.parametrize("targets", [["q_proj"], ["q_proj", "k_proj", "v_proj"]])
def test_an_adapter_with_weights_too_many_or_too_few_is_refused(tiny, tmp_path, targets):
    import transformers

    save_lora(transformers.AutoModel.from_pretrained(tiny()), tmp_path)
    path = tmp_path / "adapter_config.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "target_modules": targets}))
    with pytest.raises(UsageError, match="does not fit its base model"):
        loaded(f"hf:{tmp_path}")


@pytest.mark.parametrize("family", ["clip", "siglip"])
def test_a_contrastive_model_is_quantised_at_load(tiny, rows, presets, family):
    model = loaded("small", presets(f"small: {{model: 'hf:{tiny(family)}', quantize: int8}}"))
    error = np.abs(cosines(model, rows) - transformers_cosines(tiny(family), rows)).max()
    assert 1e-4 < error < 0.03
    assert not model.notes


def test_a_generative_model_takes_an_adapter_and_quantisation(llava, rows, presets, tmp_path):
    from pytest_vlmcomp.models.generative.model import HfGenerative
    from tests.support.tiny_generative import load

    model, processor = load(llava)
    plain = answers(HfGenerative(model, processor), rows)
    merged = save_lora(model, tmp_path / "lora").merge_and_unload()
    tuned = answers(HfGenerative(merged, processor), rows)
    assert np.abs(tuned - plain).max() > 0.2
    file = presets(
        f"tuned: {{model: 'llava@{llava}', adapter: lora}}\nboth: {{model: tuned, quantize: int8}}"
    )
    np.testing.assert_allclose(answers(loaded("tuned", file), rows), tuned, atol=1e-4)
    assert 1e-4 < np.abs(answers(loaded("both", file), rows) - tuned).max() < 0.1


def test_a_saved_quantised_checkpoint_equals_quantising_at_load(llava, rows, presets, tmp_path):
    file = presets(f"small: {{model: 'hf:{llava}', quantize: int8}}")
    small = loaded("small", file)
    small.model.save_pretrained(tmp_path / "int8")
    small.processor.save_pretrained(tmp_path / "int8")
    saved = loaded(f"hf:{tmp_path}/int8")
    np.testing.assert_allclose(answers(saved, rows), answers(small, rows), atol=1e-5)
    assert "torchao" in identity(f"hf:{tmp_path}/int8").facts
    with pytest.raises(UsageError, match="quantised already"):
        loaded(f"small@{tmp_path}/int8", file)


def test_processor_options_apply_and_a_misspelt_one_is_refused(tiny, rows, presets):
    file = presets(
        f"raw: {{model: 'hf:{tiny()}', processor_options: {{do_normalize: false}}}}\n"
        f"typo: {{model: 'hf:{tiny()}', processor_options: {{do_normalise: false}}}}"
    )
    moved = cosines(loaded("raw", file), rows) - transformers_cosines(tiny(), rows)
    assert np.abs(moved).max() > 0.01
    with pytest.raises(UsageError, match="Did you mean 'do_normalize'"):
        loaded("typo", file)


@pytest.mark.filterwarnings("ignore:The following device_map keys")
def test_a_device_map_can_offload_a_tower(tiny, rows, presets, tmp_path):
    places = "vision_model: cpu, visual_projection: cpu, logit_scale: cpu"
    file = presets(
        f"split:\n  model: hf:{tiny()}\n  load_options:\n    offload_folder: {tmp_path}/spill\n"
        f"    device_map: {{{places}, text_model: disk, text_projection: disk}}"
    )
    found = cosines(loaded("split", file), rows)
    np.testing.assert_allclose(found, transformers_cosines(tiny(), rows), atol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c["text_config"].update(num_hidden_layers=3), "lacks weights that would be"),
        (lambda c: c.update(projection_dim=8), "do not fit its config: text_projection"),
        (
            lambda c: c.update(model_type="bert") or c.pop("logit_scale_init_value"),
            "model type 'bert'.*py:MODULE:FACTORY",
        ),
        (lambda c: c.update(model_type="llava", mm_vision_tower="x"), "in the original format"),
        (lambda c: c.update(model_type="paligemma"), "is a PaliGemma.*py:MODULE:FACTORY"),
        (lambda c: c.pop("model_type"), "not a transformers checkpoint"),
    ],
)
def test_a_config_that_cannot_be_used_gets_a_message(own_clip, change, message):
    edit_config(own_clip, change)
    with pytest.raises(UsageError, match=message):
        loaded(f"hf:{own_clip}")


def test_weights_that_the_config_leaves_out_are_refused(own_clip):
    edit_config(own_clip, lambda config: config["text_config"].update(num_hidden_layers=1))
    with pytest.raises(UsageError, match=r"would not use: text_model\.encoder\.layers\.1"):
        loaded(f"hf:{own_clip}")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("tokenizer.json", None, "has no vocabulary"),
        ("model.safetensors", None, "no file named model.safetensors"),
        ("model.safetensors", "version 1\nsize 605247071\n", "Cannot load model .*LFS"),
        ("config.json", "{", "Cannot read .*config.json"),
        ("adapter_config.json", '{"r": 8}', "both whole weights and an adapter"),
    ],
)
def test_a_damaged_folder_gets_a_message(own_clip, name, content, message):
    (own_clip / name).unlink(missing_ok=True)
    if content:
        (own_clip / name).write_text(content)
    with pytest.raises(UsageError, match=message):
        loaded(f"hf:{own_clip}")


def test_a_checkpoints_own_code_runs_only_when_trusted(own_clip, tmp_path, monkeypatch):
    import transformers.dynamic_module_utils

    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "m"))
    monkeypatch.syspath_prepend(tmp_path / "m")
    (tmp_path / "m").mkdir()
    (own_clip / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()\n")
    code = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    edit_config(own_clip, lambda config: config.update(auto_map=code))
    loaded(f"hf:{own_clip}")
    edit_config(own_clip, lambda config: config.update(model_type="own"))
    with pytest.raises(UsageError, match="use --vlm-trust-remote-code"):
        loaded(f"hf:{own_clip}")
    assert not (tmp_path / "ran").exists()
    with pytest.raises(UsageError, match="has no attribute 'Config'"):
        loaded(f"hf:{own_clip}", trust_remote_code=True)
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize("kind", ["weights", "adapter"])
@pytest.mark.parametrize("part", ["image_processor", "tokenizer"])
def test_half_a_processor_replaces_that_half_of_the_presets(
    tiny, own_clip, rows, presets, tmp_path, kind, part
):
    from transformers import AutoModel, AutoProcessor

    processor, model = AutoProcessor.from_pretrained(tiny()), AutoModel.from_pretrained(tiny())
    if part == "tokenizer":
        processor.tokenizer.add_tokens(["dog"])
        model.text_model.resize_token_embeddings(len(processor.tokenizer), mean_resizing=False)
        model.config.text_config.vocab_size = len(processor.tokenizer)
        model.save_pretrained(own_clip)
    else:
        processor.image_processor.image_mean = (0.0, 0.0, 0.0)
    model = AutoModel.from_pretrained(own_clip)
    saved = save_lora(model, tmp_path / "new") if kind == "adapter" else model
    saved.save_pretrained(tmp_path / "new")
    file = presets(f"base: {{model: 'hf:{own_clip}'}}")

    def scores():
        return cosines(loaded(f"base@{tmp_path / 'new'}", file), rows)

    borrowed = scores()
    getattr(processor, part).save_pretrained(tmp_path / "new")
    half = scores()
    processor.save_pretrained(tmp_path / "new")
    np.testing.assert_allclose(half, scores(), atol=1e-6)
    assert np.abs(half - borrowed).max() > 0.001


@pytest.fixture
def new_word(tiny, tmp_path, presets, monkeypatch):
    """`new/` has learnt "dog", and has no processor. Gives its tokenizer and the presets."""
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(tiny()), AutoModel.from_pretrained(tiny())
    tokenizer.add_tokens(["dog"])
    model.text_model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    model.config.text_config.vocab_size = len(tokenizer)
    model.save_pretrained(tmp_path / "new")
    shutil.copytree(tiny(), tmp_path / "base")
    monkeypatch.chdir(tmp_path)
    return tokenizer, presets("base: {model: hf:base}")


def test_a_tokenizer_in_the_older_files_is_used_and_named(new_word, tmp_path):
    tokenizer, file = new_word
    words = tokenizer.get_vocab()
    (tmp_path / "new/added_tokens.json").write_text(json.dumps({"dog": words.pop("dog")}))
    with pytest.raises(UsageError, match="new has no vocabulary"):
        loaded("base@new", file)
    (tmp_path / "new/vocab.json").write_text(json.dumps(words))
    (tmp_path / "new/merges.txt").write_text("#version: 0.2\n")
    ((ids, _),) = loaded("base@new", file).encoder.token_ids(["a dog"])
    assert list(ids[:4]) == tokenizer.encode("a dog")
    used = "weights new/model.safetensors, processor base, tokenizer new"
    assert files_used(spec_of("base@new", file)) == used


def test_new_words_without_their_tokenizer_are_refused(new_word):
    with pytest.raises(UsageError, match="of 139 but no tokenizer, and base's has 138"):
        loaded("base@new", new_word[1])


@pytest.mark.parametrize("name", ["chat_template.jinja", "chat_template.json"])
def test_a_checkpoints_own_chat_template_is_used(llava, tmp_path, presets, name):
    for kept in ("config.json", "model.safetensors"):
        shutil.copy(llava / kept, tmp_path)
    template = "Tuned. " + (llava / "chat_template.jinja").read_text()
    is_json = name.endswith(".json")
    (tmp_path / name).write_text(json.dumps({"chat_template": template}) if is_json else template)
    model = loaded(f"base@{tmp_path}", presets(f"base: {{model: 'hf:{llava}'}}"))
    assert "Tuned. " in model.render(Prompt((), ("a dog",)))


def test_a_preset_with_other_weights_lends_those_and_not_its_bases(tiny, presets, tmp_path):
    for folder in ("lora", "bare"):
        (tmp_path / folder).mkdir()
    (tmp_path / "lora/adapter_config.json").write_text('{"base_model_name_or_path": "/gone"}')
    shutil.copy(tiny() / "config.json", tmp_path / "bare")
    file = presets(f"tuned: {{model: 'siglip@{tiny()}'}}")
    assert spec_of(f"tuned@{tmp_path}/lora", file).source == str(tiny())
    assert spec_of(f"tuned@{tmp_path}/bare", file).processor.location == str(tiny())


def test_a_presets_files_are_named_without_the_hub(hub_cache):
    name = "llava-hf/llava-1.5-7b-hf"
    assert files_used(spec_of("llava")) == f"weights and processor {name}"


def test_smolvlm2_names_its_missing_library_before_any_weights_load(tmp_path, monkeypatch):
    from transformers.models.smolvlm import processing_smolvlm

    from tests.support.tiny_generative import tiny_idefics3

    (tiny_idefics3(tmp_path) / "model.safetensors").unlink()
    for path in tmp_path.glob("*config.json"):
        text = path.read_text().replace("Idefics3", "SmolVLM").replace("idefics3", "smolvlm")
        path.write_text(text)
    video = {"video_processor_type": "SmolVLMVideoProcessor"}
    (tmp_path / "video_preprocessor_config.json").write_text(json.dumps(video))
    monkeypatch.setattr(processing_smolvlm, "num2words", None)
    with pytest.raises(UsageError, match=r"^[^\n]*pip install num2words[^\n]*$"):
        loaded(f"hf:{tmp_path}")
