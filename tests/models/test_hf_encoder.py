"""CLIP and SigLIP through transformers, against their own forward pass."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from pytest_vlmcomp.models.contrastive.embedder import Embedder
from pytest_vlmcomp.models.contrastive.hf_encoder import hf_encoder
from pytest_vlmcomp.models.contrastive.torch_encoder import with_fast_paths
from pytest_vlmcomp.scoring.cosine import score_cosine
from tests.support.contrastive_scoring import cosines, loaded, transformers_cosines

FAMILIES = ["clip", "siglip", "siglip2"]


@pytest.mark.parametrize("family", FAMILIES)
def test_cosines_equal_the_models_own(tiny, rows, family):
    model = loaded(f"hf:{tiny(family)}")
    expected = transformers_cosines(tiny(family), rows)
    np.testing.assert_allclose(cosines(model, rows), expected, atol=1e-5)
    assert model.encoder.fast_text
    assert not model.notes


@pytest.mark.parametrize("family", FAMILIES)
def test_a_score_does_not_depend_on_its_neighbours(tiny, rows, family):
    encoder = loaded(f"hf:{tiny(family)}").encoder
    alone = [cosines(Embedder(encoder), [row])[0] for row in rows]
    np.testing.assert_allclose(cosines(Embedder(encoder), rows[::-1])[::-1], alone, atol=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_bfloat16_is_close_to_float32(tiny, rows, family):
    model = loaded(f"hf:{tiny(family)}", dtype="bfloat16")
    error = np.abs(cosines(model, rows) - transformers_cosines(tiny(family), rows)).max()
    assert 1e-5 < error < 0.04
    assert not model.notes


@pytest.mark.parametrize(("family", "fits"), [("clip", 75), ("siglip", 63)])
def test_captions_are_cut_at_the_context_and_counted(tiny, rows, family, fits):
    captions = ("x" * fits, "x" * fits + "y", "x" * (fits + 1) + "z")
    row = replace(rows[0], captions=captions)
    (score,) = score_cosine(loaded(f"hf:{tiny(family)}"), [row])
    assert score.details == {"truncated": 2}
    assert score.matrix[0][1] == score.matrix[0][2]
    np.testing.assert_allclose(score.matrix, transformers_cosines(tiny(family), [row]), atol=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_captions_that_tokenise_alike_tie_exactly(tiny, rows, family):
    row = replace(rows[0], captions=("A Red Cube", "a red cube"))
    ((first, second),) = cosines(loaded(f"hf:{tiny(family)}", dtype="bfloat16"), [row])
    assert first == second


def test_a_causal_tower_computes_no_padding_and_a_common_start_once(tiny):
    encoder = loaded(f"hf:{tiny()}").encoder
    tower, embedded = encoder.fast_text, []
    counting = replace(tower, embed=lambda i, at: embedded.append(i.numel()) or tower.embed(i, at))
    Embedder(replace(encoder, fast_text=counting)).embed([], ["abcd", "abef"])
    assert embedded == [len(["start", *"abcd", "end", *"ef", "end"])]


def test_a_fast_path_that_differs_is_dropped_with_a_note(tiny, rows):
    encoder = loaded(f"hf:{tiny()}").encoder
    wrong = replace(encoder.fast_text, layers=encoder.fast_text.layers[:1])
    model = Embedder(with_fast_paths(replace(encoder, fast_text=None), lambda: wrong, lambda: None))
    np.testing.assert_allclose(cosines(model, rows), transformers_cosines(tiny(), rows), atol=1e-5)
    assert [note[:14] for note in model.notes] == ["The text tower"]


@pytest.mark.parametrize("place", ["hook", "method", "subclass"])
def test_a_change_that_could_pass_for_rounding_still_counts(tiny, rows, place):
    import transformers

    class Adapted(transformers.CLIPModel):
        def get_text_features(self, **inputs):
            output = super().get_text_features(**inputs)
            output.pooler_output *= 1 + 0.03 * output.pooler_output.sign()
            return output

    kind = Adapted if place == "subclass" else transformers.CLIPModel
    model = kind.from_pretrained(tiny(), dtype="bfloat16")
    block = model.vision_model.encoder.layers[0]
    if place == "hook":
        block.register_forward_hook(lambda _, __, output: output * 1.03)
    elif place == "method":
        forward = block.forward
        block.forward = lambda *args, **options: forward(*args, **options) * 1.03
    encoder = hf_encoder(model, transformers.AutoProcessor.from_pretrained(tiny()))
    assert bool(encoder.fast_text) == (place != "subclass")
    assert bool(encoder.fast_image) == (place == "subclass")


def test_a_chosen_attention_kernel_is_the_one_that_runs(tiny, rows, presets):
    file = presets(f"eager: {{model: 'hf:{tiny()}', load_options: {{attn_implementation: eager}}}}")
    model = loaded("eager", file)
    assert (model.encoder.fast_text, model.encoder.fast_image) == (None, None)
    np.testing.assert_allclose(cosines(model, rows), transformers_cosines(tiny(), rows), atol=1e-5)


@pytest.mark.parametrize("gone", ["the attention's name", "a layer's scale"])
def test_the_plain_pass_runs_when_a_private_part_goes_away(tiny, rows, gone, monkeypatch):
    import transformers

    from pytest_vlmcomp.models.contrastive import hf_encoder as module

    model = transformers.AutoModel.from_pretrained(tiny())
    if gone == "the attention's name":
        names = ("model_type", "vision_config", "text_config")
        model.config = SimpleNamespace(
            return_dict=True, **{name: getattr(model.config, name) for name in names}
        )
    else:
        monkeypatch.setattr(module, "_layer", lambda block: block.renamed_in_a_later_release)
    embedder = Embedder(hf_encoder(model, transformers.AutoProcessor.from_pretrained(tiny())))
    assert (embedder.encoder.fast_text, embedder.encoder.fast_image) == (None, None)
    expected = transformers_cosines(tiny(), rows)
    np.testing.assert_allclose(cosines(embedder, rows), expected, atol=1e-5)


def test_a_dual_encoder_masks_its_padding_and_keeps_capitals(tiny, rows):
    rows = [*rows, replace(rows[0], captions=("A Cat", "x" * 80))]
    model = loaded(f"hf:{tiny('dual_encoder')}")
    expected = transformers_cosines(tiny("dual_encoder"), rows)
    np.testing.assert_allclose(cosines(model, rows), expected, atol=1e-5)


def build_other(family, folder, tiny):
    """A dual encoder that has no fast path here, with the tokenizer of a tiny one that has."""
    import torch
    import transformers as tf

    lender = tf.AutoProcessor.from_pretrained(tiny("clip"))
    sizes = tf.AutoConfig.from_pretrained(tiny("clip"))
    shared = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
    text = {key: getattr(sizes.text_config, key) for key in (*shared, "vocab_size", "eos_token_id")}
    vision = {
        key: getattr(sizes.vision_config, key) for key in (*shared, "image_size", "patch_size")
    }
    text |= {"max_position_embeddings": 77, "initializer_range": 0.3, "bos_token_id": None}
    if family == "align":
        vision = {"image_size": 32, "width_coefficient": 0.1, "depth_coefficient": 0.1}
        vision |= {"hidden_dim": 32, "initializer_range": 0.3}
    config = tf.AutoConfig.for_model(
        family, text_config=text, vision_config=vision, projection_dim=32
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        tf.AutoModel.from_config(config).save_pretrained(folder)
    kind = {"align": tf.AlignProcessor, "tipsv2": tf.Tipsv2Processor}.get(family, tf.CLIPProcessor)
    kind(lender.image_processor, lender.tokenizer).save_pretrained(folder)


@pytest.mark.parametrize(
    "family", ["aimv2", "align", "blip", "chinese_clip", "clipseg", "metaclip_2", "tipsv2"]
)
def test_any_dual_encoder_runs_by_its_own_processor_and_forward_pass(tiny, rows, tmp_path, family):
    import torch
    import transformers as tf

    build_other(family, tmp_path, tiny)
    model = tf.AutoModel.from_pretrained(tmp_path)
    processor, expected = tf.AutoProcessor.from_pretrained(tmp_path), []
    for row in rows[:4]:
        padding = {} if family in ("align", "tipsv2") else {"padding": True}
        texts = [*row.captions, "x" * 50]
        inputs = processor(text=texts, images=row.images[0].open(), return_tensors="pt", **padding)
        with torch.no_grad():
            output = model(**inputs)
        expected.append((output.image_embeds @ output.text_embeds.T)[0, :2].tolist())
    assert np.ptp(expected) > 0.01
    encoder = loaded(f"hf:{tmp_path}").encoder
    np.testing.assert_allclose(cosines(Embedder(encoder), rows[:4]), expected, atol=1e-5)
    np.testing.assert_allclose(cosines(Embedder(encoder), rows[:1]), expected[:1], atol=1e-5)


@pytest.mark.parametrize("hook", ["unpacks the weights once", "changes every output"])
def test_a_hook_on_the_whole_model_is_not_bypassed(tiny, rows, hook):
    import transformers

    def unpack(model, _):
        model.text_projection.weight.data.neg_()
        handle.remove()

    def negate(model, _, output):
        output.text_embeds = -output.text_embeds

    model = transformers.AutoModel.from_pretrained(tiny())
    once = hook.endswith("once")
    handle = (
        model.register_forward_pre_hook(unpack) if once else model.register_forward_hook(negate)
    )
    embedder = Embedder(hf_encoder(model, transformers.AutoProcessor.from_pretrained(tiny())))
    expected = -transformers_cosines(tiny(), rows)
    np.testing.assert_allclose(cosines(embedder, rows), expected, atol=1e-5)
    assert bool(embedder.encoder.fast_text) == once
