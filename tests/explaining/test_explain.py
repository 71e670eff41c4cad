"""Faults planted in tiny checkpoints, found through the Python API and the command line."""

import copy
import json
from functools import cache

import pytest
from PIL import Image, ImageOps

from pytest_vlmcomp.cli.main import main
from pytest_vlmcomp.errors import UsageError
from tests.support import tiny_contrastive

VISION, TEXT = "vision_model.encoder.layers", "text_model.encoder.layers"


def explain(base, candidate, **options):
    from pytest_vlmcomp.explaining.api import explain

    return explain(base, candidate, "scenes/objects", **{"photos": 6} | options)


def names(explanation):
    return [cause.name for cause in explanation.causes]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    @cache
    def build(name):
        from tests.support import tiny_generative

        source = tiny_generative if name == "idefics3" else tiny_contrastive
        return getattr(source, f"tiny_{name}")(tmp_path_factory.mktemp(name))

    return build


@pytest.fixture
def load(folder):
    """A fresh model and processor."""
    import torch
    import transformers as tf

    def load(name="siglip"):
        torch.manual_seed(0)
        kind = tf.AutoModelForImageTextToText if name == "idefics3" else tf.AutoModel
        model = kind.from_pretrained(folder(name)).requires_grad_(False)
        return model, tf.AutoProcessor.from_pretrained(folder(name))

    return load


def linear_weights(model, name):
    layers = model.get_submodule(name).modules()
    return [layer.weight for layer in layers if type(layer).__name__ == "Linear"]


def round_to(bits, model, name=""):
    for weight in linear_weights(model, name):
        step = weight.abs().max() / (2 ** (bits - 1) - 1)
        weight.copy_((weight / step).round() * step)


def scramble(model, name):
    for weight in linear_weights(model, name):
        weight.normal_(std=3 * weight.std())


class Port:
    """A model that shows only its embeddings, as an ONNX export does."""

    def __init__(self, pair, image=lambda image: image, padding="max_length", **settings):
        (self.model, self.processor), self.edit, self.padding = pair, image, padding
        vars(self.processor.image_processor).update(settings)

    def encode_images(self, images):
        pixels = self.processor.image_processor(list(map(self.edit, images)), return_tensors="pt")
        return self.model.get_image_features(**pixels).pooler_output

    def encode_texts(self, texts):
        options = {"padding": self.padding, "max_length": 64, "truncation": True}
        ids = self.processor.tokenizer(list(texts), return_tensors="pt", **options)["input_ids"]
        return self.model.get_text_features(ids).pooler_output


def bgr(image):
    return Image.merge("RGB", image.split()[::-1])


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ({"image": bgr}, {"bgr"}),
        ({"image": lambda image: ImageOps.fit(image, (384, 384))}, {"crop"}),
        (
            {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)},
            {"normalisation"},
        ),
        ({"do_rescale": False}, {"rescaling"}),
        ({"padding": "longest"}, {"padding"}),
        ({"image": bgr, "padding": "longest"}, {"bgr", "padding"}),
    ],
)
def test_a_fault_in_a_ports_input_is_named(load, fault, expected):
    found = explain(load(), Port(load(), **fault))
    assert set(names(found)) == expected
    assert 0.9 < sum(cause.share for cause in found.causes) <= 1 + 1e-9


def test_damage_that_no_suspect_replays_is_blamed_on_none(load):
    pair = load()
    scramble(pair[0], "vision_model")
    found = explain(load(), Port(pair))
    assert found.causes == ()
    assert "None of the faults that were tried explains it" in str(found)


def test_rounding_to_8_bits_is_too_small_to_matter(load):
    candidate = load()
    round_to(8, candidate[0], "vision_model")
    found = explain(load(), candidate)
    assert found.causes == ()
    assert 0 < found.change < 0.04
    assert "too little to matter" in found.summary


@pytest.mark.parametrize("name", [f"{VISION}.1", f"{TEXT}.0", f"{VISION}.0.mlp.fc2"])
def test_a_quantised_block_or_layer_is_named(load, name):
    candidate = load()
    round_to(8, candidate[0])
    round_to(2, candidate[0], name)
    (cause,) = explain(load(), candidate).causes
    assert (cause.name, cause.fix) == (name, f"Keep `{name}` unquantised, or give it more bits")
    assert cause.share > 0.9


def test_a_layer_that_gives_nan_is_named(load):
    candidate = load()
    round_to(8, candidate[0])
    candidate[0].get_submodule(f"{TEXT}.1.mlp.fc1").weight[-1, -1] = float("nan")
    assert names(explain(load(), candidate)) == [f"{TEXT}.1.mlp.fc1"]


def test_faults_in_the_weights_and_the_processor_are_both_named(load):
    model, processor = load()
    round_to(2, model, f"{TEXT}.0")
    processor.image_processor.image_mean = (0.2, 0.5, 0.6)
    found = explain(load(), (model, processor))
    assert set(names(found)) == {f"{TEXT}.0", "normalisation"}
    assert "image_mean (0.5, 0.5, 0.5) -> (0.2, 0.5, 0.6)" in str(found)


def test_a_dropped_block_is_named_by_its_place_in_the_base(load):
    candidate = load()
    del candidate[0].get_submodule(VISION)[0]
    assert names(explain(load(), candidate)) == [f"{VISION}.0"]


def test_channels_swapped_in_the_first_convolution_are_bgr(load):
    candidate = load()
    weight = candidate[0].vision_model.embeddings.patch_embedding.weight
    weight.copy_(weight.flip(1))
    assert names(explain(load(), candidate)) == ["bgr"]


@pytest.mark.parametrize(
    "name", ["model.vision_model.encoder.layers.0", "model.connector", "model.text_model.layers.1"]
)
def test_each_part_of_a_generative_model_can_be_named(load, name):
    candidate = load("idefics3")
    scramble(candidate[0], name)
    (cause,) = explain(load("idefics3"), candidate, scorer="yes", photos=3).causes
    assert cause.name.startswith(name)
    assert cause.fix.startswith("Restore")


def test_a_generative_models_processor_is_replayed_on_its_demonstrations_too(load):
    model, processor = load("idefics3")
    processor.image_processor.image_std = (0.1, 0.1, 0.1)
    (cause,) = explain(load("idefics3"), (model, processor), scorer="yes", shots=1).causes
    assert (cause.name, cause.share) == ("normalisation", pytest.approx(1))


def test_models_in_memory_are_left_as_they_were(load):
    import torch

    def state(model, processor):
        modules = [(name, id(module), module.training) for name, module in model.named_modules()]
        weights = [(id(weight), weight.sum().item()) for weight in model.parameters()]
        return modules, weights, copy.deepcopy(processor.image_processor.to_dict())

    base, candidate = load(), load()
    scramble(candidate[0].train(), f"{VISION}.1")
    candidate[1].image_processor.do_normalize = False
    before, random = (state(*base), state(*candidate)), torch.get_rng_state()
    assert explain(base, candidate).causes
    assert (state(*base), state(*candidate)) == before
    assert torch.equal(torch.get_rng_state(), random)


def test_an_open_clip_checkpoint_with_other_statistics(folder, tmp_path):
    base = f"open_clip:local-dir:{folder('open_clip')}"
    halves = {"mean": [0.5] * 3, "std": [0.5] * 3}
    presets = tmp_path / "models.yaml"
    presets.write_text(json.dumps({"port": {"model": base, "processor_options": halves}}))
    assert names(explain(base, "port", presets=presets, dtype="float32")) == ["normalisation"]


def test_the_bases_replays_are_reused_between_candidates(folder, load, monkeypatch):
    from pytest_vlmcomp.models.contrastive.torch_encoder import TorchEncoder

    base = f"hf:{folder('siglip')}"
    first = explain(base, Port(load(), bgr), dtype="float32")
    monkeypatch.setattr(TorchEncoder, "embed_prepared", None)
    assert explain(base, Port(load(), bgr), dtype="float32") == first


def test_the_command_gives_text_or_json(folder, load, tmp_path, capsys):
    model, processor = load("clip")
    scramble(model, f"{VISION}.1")
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    command = ["explain", f"hf:{folder('clip')}", f"hf:{tmp_path}", "--vlm-dtype", "float32"]
    assert main(command) == 0
    text, progress = capsys.readouterr()
    assert f"Restore `{VISION}.1` from the base: it accounts for 100% of the change." in text
    assert "Putting the base's layers back" in progress
    assert main([*command, "--format", "json", "--vlm-benchmark", "retrieval:scenes"]) == 0
    (cause,) = json.loads(capsys.readouterr().out)["causes"]
    assert (cause["name"], cause["share"]) == (f"{VISION}.1", pytest.approx(1))
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == files


def test_models_of_two_kinds_are_refused(load):
    with pytest.raises(UsageError, match="base is contrastive and the candidate is generative"):
        explain(load(), load("idefics3"))


@pytest.mark.gpu
def test_only_one_model_is_on_the_gpu_at_a_time(folder, load, tmp_path, monkeypatch):
    import torch

    from pytest_vlmcomp.explaining import trials

    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    model, processor = load("idefics3")
    scramble(model, "model.text_model.layers.1")
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    weights, held, wrap = set(), [], trials.wrap

    def counting(network, *others):
        weights.update(network.parameters())
        held.append(sum(weight.numel() for weight in weights if weight.is_cuda))
        return wrap(network, *others)

    monkeypatch.setattr(trials, "wrap", counting)
    found = explain(f"hf:{folder('idefics3')}", f"hf:{tmp_path}", scorer="yes", dtype="float32")
    assert names(found)[0].startswith("model.text_model.layers.1")
    assert set(held) == {model.num_parameters()}


def test_the_models_take_turns_on_a_pretended_gpu(folder, load, tmp_path, monkeypatch):
    """A move to the model's own device counts as onto the GPU, and one to "cpu" as off it."""
    import torch

    from pytest_vlmcomp.explaining import trials

    model, processor = load()
    scramble(model, f"{TEXT}.1")
    del model.get_submodule(VISION)[-1]
    model.config.vision_config.num_hidden_layers -= 1
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    on_gpu, misplaced = set(), []
    load_network, to, wrap = trials.load_network, torch.nn.Module.to, trials.wrap

    def moving(module, device, *others, **options):
        move = on_gpu.difference_update if device == "cpu" else on_gpu.update
        move(module.parameters())
        return to(module, device, *others, **options)

    def loading(*given):
        network, processor = load_network(*given)
        on_gpu.update(network.parameters())
        return network, processor

    def checking(network, *others):
        misplaced.append(len(on_gpu ^ set(network.parameters())))
        return wrap(network, *others)

    monkeypatch.setattr(trials, "load_network", loading)
    monkeypatch.setattr(trials, "wrap", checking)
    monkeypatch.setattr(torch.nn.Module, "cpu", lambda module: moving(module, "cpu"))
    monkeypatch.setattr(torch.nn.Module, "to", moving)
    options = {"device": "cpu", "dtype": "float32", "cache": False}
    found = explain(f"hf:{folder('siglip')}", f"hf:{tmp_path}", **options)
    assert set(names(found)) == {f"{TEXT}.1", f"{VISION}.1"}
    assert set(misplaced) == {0}


def test_models_from_load_model_keep_their_dtypes(folder):
    from pytest_vlmcomp import load_model

    base, candidate = (
        load_model(f"hf:{folder('siglip')}", dtype=d) for d in ("float32", "bfloat16")
    )
    found = explain(base, candidate)
    assert found.change > 0
    assert "model: dtype float32 -> bfloat16" in found.differences


def test_a_changed_chat_template_is_named(load):
    model, processor = load("idefics3")
    processor.chat_template = "Be brief. " * 9 + processor.chat_template
    found = explain(load("idefics3"), (model, processor), scorer="yes")
    assert names(found) == ["template"]


def test_models_that_show_only_their_scores_on_a_table_of_ones_own(load, tmp_path):
    import numpy as np

    from pytest_vlmcomp.explaining.api import explain

    lines = ["image,caption,negative_caption"]
    for number in range(6):
        pixels = np.random.default_rng(number).integers(0, 256, (3, 4, 3), dtype=np.uint8)
        Image.fromarray(pixels).resize((64, 48)).save(tmp_path / f"{number}.png")
        lines.append(f"{number}.png,{'a cat ' * (number + 1)},{number} dogs")
    (tmp_path / "own.csv").write_text("\n".join(lines))
    found = explain(Port(load()), Port(load(), ImageOps.mirror), tmp_path / "own.csv")
    assert names(found) == ["mirrored"]
    assert "6 images of own" in found.summary


def test_too_few_scores_name_no_fault_and_say_why(load):
    found = explain(load(), Port(load(), bgr), photos=1)
    assert found.causes == ()
    assert "too few scores" in found.summary


def test_what_a_model_prints_stays_out_of_the_json(folder, tmp_path, monkeypatch, capsys):
    (tmp_path / "chatty.py").write_text(
        "import pytest_vlmcomp\n"
        "def make():\n"
        "    print('loading')\n"
        f"    return pytest_vlmcomp.load_model('hf:{folder('siglip')}', dtype='float32').model\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    models = f"hf:{folder('siglip')}", "py:chatty:make"
    assert main(["explain", *models, "--vlm-dtype=float32", "--format=json"]) == 0
    assert json.loads(capsys.readouterr().out)["causes"] == []


@pytest.mark.parametrize(("change_over_negligible", "is_named"), [(1.5, False), (2.5, True)])
def test_8_bits_are_blamed_only_for_a_large_change(
    load, monkeypatch, change_over_negligible, is_named
):
    from pytest_vlmcomp.explaining.diagnosis import NEGLIGIBLE

    candidate = load()
    round_to(8, candidate[0], f"{VISION}.0.mlp.fc2")
    change = explain(load(), candidate).change
    monkeypatch.setitem(NEGLIGIBLE, "contrastive", change / change_over_negligible)
    found = explain(load(), candidate)
    assert bool(found.causes) == is_named
    assert ("no more than rounding can cause" in found.summary) != is_named
