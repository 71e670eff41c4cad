"""Dual encoders of transformers.

Any runs by its own processor and forward pass. CLIP and SigLIP run one tower at a time, which is
faster, unless that would bypass a hook or a changed `forward`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.models.contrastive.torch_encoder import (
    FILLER,
    Ids,
    Layer,
    Pixels,
    TextTower,
    TorchEncoder,
    are_unmodified,
    run_pooled,
    with_fast_paths,
)
from pytest_vlmcomp.models.devices import is_out_of_memory
from pytest_vlmcomp.models.tower_digests import tower_digest

_NOT_IMAGE = ("text_model", "text_projection", "logit_scale", "logit_bias")
_NOT_TEXT = ("vision_model", "visual_projection", "logit_scale", "logit_bias")
_WITHOUT_MASK = ("clip", "siglip", "siglip2")
"""CLIP is causal, and SigLIP was trained to attend to its padding."""


def hf_encoder(model: Any, processor: Any) -> TorchEncoder:
    config, tokenizer, pictures = model.config, processor.tokenizer, processor.image_processor
    length = getattr(config.text_config, "max_position_embeddings", tokenizer.model_max_length)
    if needs_mask := config.model_type not in _WITHOUT_MASK:
        # RoBERTa reserves two positions, which only its tokenizer knows.
        token_ids = partial(_processor_ids, processor, min(length, tokenizer.model_max_length))
    else:
        token_ids = partial(_padded_ids, tokenizer, length, config.model_type != "clip")

    def text_inputs(ids: Tensor) -> dict[str, Tensor]:
        if not needs_mask:
            return {"input_ids": ids}
        filled = ids.masked_fill(ids == FILLER, tokenizer.pad_token_id or 0)
        return {"input_ids": filled, "attention_mask": (ids != FILLER).long()}

    encoder = TorchEncoder(
        device=model.device,
        dtype=model.dtype,
        image_tokens=_image_tokens(config.vision_config),
        token_ids=token_ids,
        preprocess=lambda image: pictures(images=[image], return_tensors="pt"),
        plain_text=lambda ids: model.get_text_features(**text_inputs(ids)).pooler_output,
        plain_image=lambda pixels: model.get_image_features(**pixels).pooler_output,
        image_digest=partial(tower_digest, model, _NOT_IMAGE, type(pictures), pictures),
        text_digest=partial(tower_digest, model, _NOT_TEXT),
    )
    if needs_mask or not are_unmodified(model.forward):
        try:
            whole = _through_forward(model, encoder, text_inputs)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            if not needs_mask:  # A subclass whose forward() computes only a training loss.
                return encoder
            raise UsageError(
                f"{type(model).__name__} is not a dual encoder whose forward pass gives "
                f"`image_embeds` and `text_embeds` ({error!r:.200}). Use py:MODULE:FACTORY."
            ) from error
        # A hook may have removed itself by now, as the one that unpacks compressed weights does.
        if needs_mask or not are_unmodified(model.forward):
            return whole
    attention = getattr(config, "_attn_implementation", None)
    if attention != "sdpa" or len(getattr(model, "hf_device_map", ())) > 1:
        return encoder
    return with_fast_paths(encoder, partial(_text_tower, model), partial(_image_tower, model))


def _through_forward(
    model: Any, encoder: TorchEncoder, text_inputs: Callable[[Tensor], dict[str, Tensor]]
) -> TorchEncoder:
    """forward() needs both inputs, so each batch goes with one placeholder for the other tower."""
    black = encoder.prepare(Image.new("RGB", (64, 64)))
    any_pixels = {name: value.to(encoder.device) for name, value in black.items()}
    any_text = text_inputs(torch.tensor([encoder.token_ids(["a"])[0][0]], device=encoder.device))
    whole = replace(
        encoder,
        plain_text=lambda ids: model(**text_inputs(ids), **any_pixels).text_embeds,
        plain_image=lambda pixels: model(**any_text, **pixels).image_embeds,
    )
    whole.embed_prepared([black])  # Raises if the model cannot be run this way.
    return whole


def _image_tokens(vision: Any) -> int:
    """Sets the batch size. A convolutional tower counts as 256 tokens."""
    if isinstance(getattr(vision, "image_size", None), int) and hasattr(vision, "patch_size"):
        return int(vision.image_size // vision.patch_size) ** 2
    return getattr(vision, "num_patches", 256)


def _is_unmodified(entry: object, tower: Any) -> bool:
    blocks = tower.encoder.layers
    bypassed = [tower, tower.encoder, *blocks, *(block.self_attn for block in blocks)]
    return are_unmodified(entry, *(module.forward for module in bypassed))


def _padded_ids(
    tokenizer: Any, length: int, lower: bool, texts: Sequence[str]
) -> list[tuple[Ids, bool]]:
    # SigLIP 2 was trained on lower case, but the Gemma tokenizer that it ships with keeps capitals.
    texts = [text.lower() if lower else text for text in texts]
    rows = []
    for text, ids in zip(texts, tokenizer(texts, verbose=False)["input_ids"], strict=True):
        cut = len(ids) > length
        if cut:
            ids = tokenizer(text, truncation=True, max_length=length)["input_ids"]
        rows.append(((*ids, *[tokenizer.pad_token_id] * (length - len(ids))), cut))
    return rows


def _processor_ids(processor: Any, length: int, texts: Sequence[str]) -> list[tuple[Ids, bool]]:
    """With the processor's own padding and truncation. Masked positions become FILLER."""
    rows = []
    for text in texts:
        uncut = len(processor.tokenizer(text, verbose=False)["input_ids"])
        limit = {"max_length": length} if uncut > length else {}
        encoded = processor(text=[text], truncation=True, return_tensors="pt", **limit)
        ids = encoded["input_ids"][0]
        is_cut = uncut > len(ids)
        if "attention_mask" in encoded:
            ids = ids.masked_fill(encoded["attention_mask"][0] == 0, FILLER)
            # AIMv2 drops its causal mask from a batch without padding, so each caption has some.
            ids = torch.nn.functional.pad(ids, (0, 1), value=FILLER)[:length]
        rows.append((tuple(ids.tolist()), is_cut))
    return rows


def _text_tower(model: Any) -> TextTower | None:
    text, is_clip = model.text_model, model.config.model_type == "clip"
    if not _is_unmodified(model.get_text_features, text):
        return None
    head = model.text_projection if is_clip else text.head

    def pooled_position(ids: Ids) -> int:
        if not is_clip:
            return len(ids) - 1
        # Early configs give 2 for the end token, which really has the highest id.
        end = max(ids) if text.eos_token_id == 2 else text.eos_token_id
        return ids.index(end) if end in ids else 0

    return TextTower(
        embed=lambda ids, positions: text.embeddings(input_ids=ids, position_ids=positions),
        layers=[_layer(block) for block in text.encoder.layers],
        head=lambda x: head(text.final_layer_norm(x)),
        causal=is_clip,
        pooled_position=pooled_position,
    )


def _image_tower(model: Any) -> Callable[[Pixels], Tensor] | None:
    vision = model.vision_model
    if model.config.model_type != "clip" or not _is_unmodified(model.get_image_features, vision):
        return None
    layers = [_layer(block) for block in vision.encoder.layers]

    def run(pixels: Pixels) -> Any:
        x = vision.pre_layrnorm(vision.embeddings(pixels["pixel_values"]))
        return model.visual_projection(vision.post_layernorm(run_pooled(layers, x, 0)))

    return run


def _layer(block: Any) -> Layer:
    attention = block.self_attn
    return Layer(
        norm=block.layer_norm1,
        query=attention.q_proj,
        key=attention.k_proj,
        value=attention.v_proj,
        heads=attention.config.num_attention_heads,
        scale=attention.scale,
        project=attention.out_proj,
        feed_forward=lambda x: block.mlp(block.layer_norm2(x)),
    )
