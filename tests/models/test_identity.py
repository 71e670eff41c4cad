"""Whatever can change a score changes the model's identity, and nothing else does."""

import json
import os
import shutil
from dataclasses import replace

import pytest

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.models import checkpoints, loading
from pytest_vlmcomp.models import spec as spec_module
from pytest_vlmcomp.models.loading import identify, load_model
from pytest_vlmcomp.models.spec import Runtime, backends, same_weights
from tests.support.contrastive_scoring import identity, loaded, spec_of


@pytest.fixture
def folder(tmp_path):
    """Identifying loads nothing, so these need not be real weights."""
    files = {
        "ckpt/config.json": '{"model_type": "clip"}',
        "ckpt/model.safetensors": "weights",
        "ckpt/preprocessor_config.json": "{}",
        "ckpt/tokenizer_config.json": "{}",
        "lora/adapter_config.json": "{}",
        "lora/adapter_model.safetensors": "adapter",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path / "ckpt"


def changed(before, after):
    names = {*before.facts, *after.facts}
    return {name for name in names if before.facts.get(name) != after.facts.get(name)}


@pytest.mark.parametrize(
    "name",
    [
        "model.safetensors",
        "config.json",
        "preprocessor_config.json",
        "tokenizer.json",
        "chat_template.jinja",
        "additional_chat_templates/default.jinja",
    ],
)
def test_a_change_to_any_file_that_is_loaded_shows(folder, name):
    before = identity(f"hf:{folder}")
    (folder / name).parent.mkdir(exist_ok=True)
    with (folder / name).open("a") as file:
        file.write(" ")
    assert changed(before, identity(f"hf:{folder}")) == {"weights"}


def test_a_moved_checkpoint_and_a_trainers_other_files_change_nothing(folder, tmp_path):
    before = identity(f"hf:{folder}")
    moved = folder.rename(tmp_path / "elsewhere")
    for name in ("optimizer.pt", "trainer_state.json", "README.md", "checkpoint-9/config.json"):
        (moved / name).parent.mkdir(exist_ok=True)
        (moved / name).write_text("more")
    assert identity(f"hf:{moved}") == before
    assert before.cacheable
    assert str(tmp_path) not in json.dumps(before.facts)


@pytest.mark.parametrize(
    ("setting", "facts"),
    [
        ("adapter: lora", {"adapter", "peft"}),
        ("quantize: int8", {"quantize", "torchao"}),
        ("load_options: {device_map: auto}", {"load_options"}),
        ("load_options: {attn_implementation: eager}", {"load_options", "attention"}),
        ("processor_options: {do_normalize: false}", {"processor_options"}),
        ("raw_paper_prompts: true", {"raw_paper_prompts"}),
        ("load_options: {offload_folder: /scratch}", set()),
    ],
)
def test_settings_show_by_name(folder, presets, setting, facts):
    file = presets(f"mine:\n  model: hf:ckpt\n  {setting}")
    assert changed(identity(f"hf:{folder}"), identity("mine", file)) == facts


@pytest.mark.parametrize(
    ("setting", "is_same"),
    [
        ("adapter: lora", False),
        ("quantize: int8", False),
        ("load_options: {quantization_config: {load_in_4bit: true}}", False),
        ("processor_options: {do_normalize: false}", True),
    ],
)
def test_an_adapter_or_quantisation_makes_other_weights(folder, presets, setting, is_same):
    mine = identity("mine", presets(f"mine:\n  model: hf:ckpt\n  {setting}"), dtype="bfloat16")
    assert same_weights(identity(f"hf:{folder}").facts, mine.facts) == is_same


def test_weights_that_nothing_identifies_are_never_the_same(presets):
    file = presets("loose: {model: openai:m}\npinned: {model: loose, revision: v2}")
    loose, pinned = (identity(name, file).facts for name in ("loose", "pinned"))
    assert same_weights(pinned, pinned)
    assert not same_weights(loose, loose)
    assert not same_weights({}, {})


def test_credentials_in_options_are_in_no_fact_and_no_message(folder, presets, monkeypatch):
    proxy = "http://me:hunter2@127.0.0.1:1"
    options = f"{{proxies: {{https: '{proxy}'}}, use_auth_token: hunter2}}"
    file = presets(f"mine: {{model: hf:ckpt, load_options: {options}}}")
    assert identity("mine", file) == identity(f"hf:{folder}")
    assert "hunter2" not in repr(spec_of("mine", file))

    def fail(*_):
        raise ValueError(f"Unknown scheme for proxy URL {proxy}")

    monkeypatch.setitem(backends(), "hf", replace(backends()["hf"], load=fail))
    with pytest.raises(UsageError, match="proxy URL") as caught:
        loaded("mine", file)
    assert "hunter2" not in str(caught.value)


def test_a_retrained_adapter_shows(folder, presets, tmp_path):
    file = presets("mine: {model: hf:ckpt, adapter: lora}")
    before = identity("mine", file)
    (tmp_path / "lora" / "adapter_model.safetensors").write_text("retrained")
    assert changed(before, identity("mine", file)) == {"adapter"}


def test_an_option_that_names_a_file_stands_for_its_content(folder, presets, tmp_path):
    (tmp_path / "extra.pt").write_text("one")
    file = presets(f"mine: {{model: hf:ckpt, load_options: {{extra: {tmp_path}/extra.pt}}}}")
    before = identity("mine", file)
    (tmp_path / "extra.pt").write_text("two")
    assert changed(before, identity("mine", file)) == {"load_options"}


def test_the_dtype_and_the_kind_of_device_show_but_not_which_card(folder):
    def on(device, dtype="float32"):
        return identify(spec_of(f"hf:{folder}"), Runtime(device, dtype))

    assert changed(on("cpu"), on("cpu", "bfloat16")) == {"dtype"}
    assert changed(on("cpu"), on("cuda:0")) == {"device"}
    assert on("cuda:0") == on("cuda:1")


@pytest.mark.parametrize("library", ["torch", "transformers", "pillow", "pytest-vlmcomp"])
def test_an_upgraded_library_shows(folder, monkeypatch, library):
    before, version = identity(f"hf:{folder}"), spec_module.metadata.version
    monkeypatch.setattr(loading, "versions", spec_module.versions.__wrapped__)
    monkeypatch.setattr(
        spec_module.metadata, "version", lambda name: "99" if name == library else version(name)
    )
    assert changed(before, identity(f"hf:{folder}")) == {library}


def test_two_open_clip_files_of_one_name_differ(tmp_path):
    for run in ("a", "b"):
        (tmp_path / run).mkdir()
        (tmp_path / run / "epoch_1.pt").write_text(run)
    a, b = (identity(f"open_clip:ViT-B-32/{tmp_path}/{run}/epoch_1.pt") for run in "ab")
    quick = identity(f"openai-vit-b-32@{tmp_path}/a/epoch_1.pt")
    assert changed(a, b) == {"weights"}
    assert changed(a, quick) == {"tag", "processor_options"}
    assert "open_clip_torch" in a.facts


def test_code_from_another_repository_is_not_cached(folder):
    config = {"model_type": "own", "auto_map": {"AutoModel": "lab/code--own.Model"}}
    (folder / "config.json").write_text(json.dumps(config))
    assert not identity(f"hf:{folder}", trust_remote_code=True).cacheable


def test_a_served_model_is_cached_only_with_a_revision_and_shows_no_secret(presets):
    file = presets(
        "loose: {model: openai:m, base_url: 'http://me:hunter2@127.0.0.1:1/v1'}\n"
        "pinned: {model: loose, revision: v2, load_options: {extra: hunter2}}"
    )
    assert not identity("loose", file).cacheable
    assert identity("pinned", file).cacheable
    assert "hunter2" not in json.dumps(identity("pinned", file).facts)


def test_a_model_built_before_its_weights_changed_is_built_again(tmp_path, monkeypatch):
    """A factory without a return annotation is called at start-up, to learn its kind."""
    (tmp_path / "weights").write_text("old")
    (tmp_path / "retrained.py").write_text(
        "from pathlib import Path\n"
        "from types import SimpleNamespace\n"
        "def make(): return SimpleNamespace(generate=None, weights=make.fingerprint())\n"
        "make.fingerprint = Path(__file__).with_name('weights').read_text\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    spec = spec_of("py:retrained:make")
    (tmp_path / "weights").write_text("new")
    runtime = Runtime("", "")
    assert load_model(spec, runtime, identify(spec, runtime)).weights == "new"


@pytest.fixture
def hashed(monkeypatch):
    """The files that were read through, with every file counting as large."""
    paths, digest = [], checkpoints.file_digest
    monkeypatch.setattr(checkpoints, "SMALL_BYTES", 0)
    monkeypatch.setattr(checkpoints, "file_digest", lambda p: paths.append(p) or digest(p))
    return paths


def test_a_hash_is_remembered_until_the_file_changes(folder, hashed, monkeypatch):
    monkeypatch.setattr(checkpoints, "SETTLED_NS", -(10**12))
    path = folder / "model.safetensors"
    before, status = checkpoints.remembered_digest(path), path.stat()
    assert checkpoints.remembered_digest(path) == before
    assert len(hashed) == 1
    while path.stat().st_ctime_ns == status.st_ctime_ns:  # As `cp -p` would: same size and date.
        path.write_text("WEIGHTS")
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert checkpoints.remembered_digest(path) != before


def test_the_hash_of_a_file_just_written_is_not_remembered(folder, hashed, monkeypatch):
    monkeypatch.setattr(checkpoints, "SETTLED_NS", 10**12)
    for _ in range(2):
        checkpoints.remembered_digest(folder / "model.safetensors")
    assert len(hashed) == 2


@pytest.fixture(scope="module")
def clips(tiny):
    """Built before pytester starts: it unloads new modules, and torch cannot be imported twice."""
    return [tiny(seed=seed) for seed in range(4)]


def test_the_plugin_scores_again_exactly_the_models_that_changed(project, clips):
    def scored_again(*args):
        models = [f"--model={name}" for name in ("kept", "overwritten", "optioned")]
        assert project.run(*models, "--vlm-limit=2", *args, model=None).ret == 0
        assert len(project.results()) == 3 * 14
        return sorted(row["model"] for row in project.results() if not row.get("cached"))

    def write_presets(options):
        project.write(
            "evals/models.yaml",
            "kept: {model: hf:../0}\noverwritten: {model: hf:../1}\n"
            f"optioned: {{model: hf:../2, load_options: {options}}}",
        )

    for seed in range(3):
        shutil.copytree(clips[seed], project.path / str(seed))
    everything = sorted(["kept", "overwritten", "optioned"] * 14)
    write_presets("{}")
    assert scored_again("--vlm-dtype=float32") == everything
    before = project.scores()

    shutil.copyfile(clips[3] / "model.safetensors", project.path / "1" / "model.safetensors")
    write_presets("{attn_implementation: eager}")
    assert scored_again("--vlm-dtype=float32") == everything[14:]
    for key, scores in project.scores().items():
        assert (scores[0] == pytest.approx(before[key][0], abs=1e-5)) == (key[0] != "overwritten")

    assert scored_again("--vlm-dtype=bfloat16") == everything
    assert scored_again("--vlm-dtype=float32") == []
