"""OpenCLIP models. Towers that are not its plain transformers run through their own code."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import open_clip
from open_clip import transformer as parts
from PIL.Image import Image
from torch import Tensor, nn

from pytest_vlmcomp.models.accelerator import linear
from pytest_vlmcomp.models.contrastive.torch_encoder import (
    Ids,
    Layer,
    Pixels,
    Step,
    TextTower,
    TorchEncoder,
    are_unmodified,
    run_pooled,
    with_fast_paths,
)
from pytest_vlmcomp.models.tower_digests import tower_digest

_NOT_IMAGE = (
    *("text", "transformer", "token_embedding", "positional_embedding", "attn_mask", "ln_final"),
    *("text_projection", "logit_scale", "logit_bias"),
)
_NOT_TEXT = ("visual", "logit_scale", "logit_bias")
_IMAGE = "image"
"""The key of a picture that is one tensor. NaFlex towers take several."""


def open_clip_encoder(model: Any, transform: Any, tokenizer: Any) -> TorchEncoder:
    weights = [parameter for parameter in model.visual.parameters() if parameter.ndim > 1]
    # In mixed precision only some weights are cast, and pixels must match the first convolution.
    first = next((weight for weight in weights if weight.ndim == 4), weights[-1])
    patches = getattr(getattr(model.visual, "trunk", None), "patch_embed", None)
    grid = getattr(patches or model.visual, "grid_size", None) or (16, 16)
    # CLIP keeps its text tower's settings on the whole model.
    settings = {name: value for name, value in vars(model).items() if name[0] != "_"}
    encoder = TorchEncoder(
        device=first.device,
        dtype=first.dtype,
        image_tokens=grid[0] * grid[1],
        token_ids=partial(_token_ids, tokenizer),
        preprocess=partial(_preprocess, transform),
        plain_text=model.encode_text,
        plain_image=lambda pixels: model.encode_image(pixels.get(_IMAGE, pixels)),
        image_digest=partial(tower_digest, model, _NOT_IMAGE, transform),
        text_digest=partial(tower_digest, model, _NOT_TEXT, settings),
    )
    return with_fast_paths(encoder, partial(_text_tower, model), partial(_image_tower, model))


def _token_ids(tokenizer: Any, texts: Sequence[str]) -> list[tuple[Ids, bool]]:
    empty, *rows = tokenizer(["", *texts]).tolist()

    def is_cut(text: str, ids: list[int]) -> bool:
        # Tokenising again is slow, and a row that ends in padding was not cut.
        is_padded = ids[-2:] == empty[-2:]
        return not is_padded and len(tokenizer.encode(text, add_special_tokens=True)) > len(ids)

    return [(tuple(ids), is_cut(text, ids)) for text, ids in zip(texts, rows, strict=True)]


def _preprocess(transform: Any, image: Image) -> Pixels:
    output = transform(image)
    tensors = output if isinstance(output, dict) else {_IMAGE: output}
    return {name: tensor[None] for name, tensor in tensors.items()}


def _text_tower(model: Any) -> TextTower | None:
    if type(model) is open_clip.CLIP:
        text, pooling, end = model, model.text_pool_type, getattr(model, "text_eos_id", None)
    elif type(model) is open_clip.CustomTextCLIP and type(model.text) is parts.TextTransformer:
        text, pooling, end = model.text, model.text.pool_type, getattr(model.text, "eos_id", None)
        if text.cls_emb is not None or text.use_pad_mask:
            return None
    else:
        return None
    positions: dict[str, Callable[[Ids], int]] = {
        "first": lambda ids: 0,
        "last": lambda ids: len(ids) - 1,
        "argmax": lambda ids: ids.index(max(ids)),
        "eos": lambda ids: ids.index(end) if end in ids else 0,
    }
    if pooling not in positions or not _is_plain(model.encode_text, text):
        return None
    dtype, embedding = text.transformer.get_cast_dtype(), text.token_embedding
    return TextTower(
        embed=lambda ids, at: embedding(ids).to(dtype) + text.positional_embedding[at].to(dtype),
        layers=[_layer(block) for block in text.transformer.resblocks],
        head=lambda x: _projected(text.ln_final(x), text.text_projection),
        causal=text.attn_mask is not None,
        pooled_position=positions[pooling],
    )


def _image_tower(model: Any) -> Callable[[Pixels], Tensor] | None:
    vision = model.visual
    if (
        type(model) not in (open_clip.CLIP, open_clip.CustomTextCLIP)
        or type(vision) is not parts.VisionTransformer
        or vision.attn_pool is not None
        or vision.pool_type != "tok"
        or not _is_plain(model.encode_image, vision)
    ):
        return None
    layers = [_layer(block) for block in vision.transformer.resblocks]
    return lambda pixels: _projected(
        vision.ln_post(run_pooled(layers, vision._embeds(pixels[_IMAGE]), 0)), vision.proj
    )


def _is_plain(entry: object, tower: Any) -> bool:
    """True if all that the fast path bypasses, from the method `entry` down, is OpenCLIP's own."""
    return are_unmodified(entry, tower.forward, tower.transformer.forward) and all(
        type(block) is parts.ResidualAttentionBlock
        and type(block.attn) is parts.Attention
        and are_unmodified(block.forward, block.attn.forward)
        for block in tower.transformer.resblocks
    )


def _layer(block: Any) -> Layer:
    attention = block.attn

    def third(index: int) -> Step:
        return lambda x: linear(
            x, attention.in_proj_weight.chunk(3)[index], attention.in_proj_bias.chunk(3)[index]
        )

    return Layer(
        norm=block.ln_1,
        query=third(0),
        key=third(1),
        value=third(2),
        heads=attention.num_heads,
        scale=attention.scale,
        project=lambda x: block.ls_1(attention.out_proj(x)),
        feed_forward=lambda x: block.ls_2(block.mlp(block.ln_2(x))),
    )


def _projected(x: Tensor, projection: Any) -> Any:
    if projection is None:
        return x
    return projection(x) if isinstance(projection, nn.Module) else x @ projection
