"""CLIP, SigLIP, SigLIP 2 and VisionTextDualEncoder through transformers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor

from pytest_vlmcomp.models.contrastive.torch_encoder import (
    FILLER,
    Ids,
    Layer,
    Pixels,
    TextTower,
    TorchEncoder,
    are_stock,
    run_pooled,
    with_lean_towers,
)
from pytest_vlmcomp.models.tower_digests import tower_digest

_NOT_IMAGE = ("text_model", "text_projection", "logit_scale", "logit_bias")
_NOT_TEXT = ("vision_model", "visual_projection", "logit_scale", "logit_bias")


def hf_encoder(model: Any, processor: Any) -> TorchEncoder:
    config, tokenizer, pictures = model.config, processor.tokenizer, processor.image_processor
    vision, length = config.vision_config, config.text_config.max_position_embeddings
    is_clip, is_siglip = config.model_type == "clip", config.model_type.startswith("siglip")
    encoder = TorchEncoder(
        device=model.device,
        dtype=model.dtype,
        image_tokens=getattr(vision, "num_patches", None)
        or (vision.image_size // vision.patch_size) ** 2,
        token_ids=partial(_token_ids, tokenizer, length, is_siglip, tokenizer.pad_token_id),
        preprocess=lambda image: pictures(images=[image], return_tensors="pt"),
        # No attention mask: CLIP is causal, and SigLIP was trained to attend to its padding.
        plain_text=lambda ids: model.get_text_features(input_ids=ids).pooler_output,
        plain_image=lambda pixels: model.get_image_features(**pixels).pooler_output,
        image_digest=partial(tower_digest, model, _NOT_IMAGE, type(pictures), pictures),
        text_digest=partial(tower_digest, model, _NOT_TEXT),
    )
    if not (is_clip or is_siglip):  # Any text model, such as BERT. RoBERTa reserves two positions.
        length = min(length, tokenizer.model_max_length)
        return replace(
            encoder,
            token_ids=partial(_token_ids, tokenizer, length, False, None),
            plain_text=partial(_masked_text, model, tokenizer.pad_token_id),
        )
    attention = getattr(config, "_attn_implementation", None)
    if attention != "sdpa" or len(getattr(model, "hf_device_map", ())) > 1:
        return encoder
    return with_lean_towers(
        encoder,
        lambda: _text_tower(model, is_clip),
        lambda: _clip_image(model) if is_clip else None,
    )


def _masked_text(model: Any, pad: int, ids: Tensor) -> Any:
    filled = ids.masked_fill(ids == FILLER, pad)
    return model.get_text_features(filled, attention_mask=(ids != FILLER).long()).pooler_output


def _is_stock(entry: object, tower: Any) -> bool:
    blocks = tower.encoder.layers
    bypassed = [tower, tower.encoder, *blocks, *(block.self_attn for block in blocks)]
    return are_stock(entry, *(module.forward for module in bypassed))


def _token_ids(
    tokenizer: Any, length: int, lower: bool, pad: int | None, texts: Sequence[str]
) -> list[tuple[Ids, bool]]:
    # SigLIP 2 was trained on lower case, but the Gemma tokenizer that it ships with keeps capitals.
    texts = [text.lower() if lower else text for text in texts]
    rows = []
    for text, ids in zip(texts, tokenizer(texts, verbose=False)["input_ids"], strict=True):
        cut = len(ids) > length
        if cut:
            ids = tokenizer(text, truncation=True, max_length=length)["input_ids"]
        rows.append(((*ids, *([] if pad is None else [pad] * (length - len(ids)))), cut))
    return rows


def _text_tower(model: Any, is_clip: bool) -> TextTower | None:
    text = model.text_model
    if not _is_stock(model.get_text_features, text):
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


def _clip_image(model: Any) -> Callable[[Pixels], Tensor] | None:
    vision = model.vision_model
    if not _is_stock(model.get_image_features, vision):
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
