"""Faults in the input that can be replayed on the base model. To add one, yield it here."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from PIL import Image, ImageOps

from pytest_vlmcomp.explaining.layers import Skipped, Swap, stacks_in
from pytest_vlmcomp.models.contrastive.torch_encoder import FILLER, TorchEncoder

_STATISTICS = {
    "ImageNet's": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "OpenAI CLIP's": ((0.4815, 0.4578, 0.4082), (0.2686, 0.2613, 0.2758)),
    "0.5 for the": ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
}


@dataclass(frozen=True, eq=False)
class Suspect:
    name: str
    fix: str
    """Also identifies its scores in the cache."""
    image: Callable[[Image.Image], Image.Image] | None = None
    caption: Callable[[str], str] = str
    swaps: Sequence[Swap] = ()
    encoder: Callable[[TorchEncoder], TorchEncoder] | None = None
    cacheable: bool = True


Family = Sequence[Suspect]
"""Degrees of one fault. The others are replayed only if the first resembles the change."""

BGR = Suspect("bgr", "Read images as RGB, not BGR", lambda i: Image.merge(i.mode, i.split()[::-1]))


def usual_suspects(network: Any, processor: Any) -> Iterator[Family]:
    """In the order in which they are tried, and applied. A `py:` or served model gives None."""
    yield [BGR]
    if network is not None:
        yield from _pixel_values(processor)
    fix = "Resize images as the base does, not by cropping the centre"
    yield [Suspect("crop", fix, _crop), Suspect("crop", f"{fix} 87.5%", partial(_crop, part=7 / 8))]
    if hasattr(processor, "tokenizer") and not hasattr(network, "generate"):
        yield from _tokens(processor.tokenizer, network.config.text_config.max_position_embeddings)
    yield [Suspect("mirrored", "Do not mirror images", ImageOps.mirror)]
    squash = "Keep the aspect ratio of images, not squash them to a square"
    yield [Suspect("squash", squash, lambda image: image.resize((max(image.size),) * 2))]
    yield [
        Suspect("letterbox", f"Do not pad images to a {colour} square", partial(_pad, colour))
        for colour in ("grey", "black", "white")
    ]
    yield [
        Suspect("resolution", f"Do not shrink images to about {side} px", _resize(side, "BICUBIC"))
        for side in (96, 64, 128, 48, 80, 112, 160, 32, 224)
    ]
    side, fix = _input_side(network), "Resize images with the base's filter, not"
    yield [
        Suspect("resampling", f"{fix} the nearest pixel", _resize(side, "NEAREST")),
        Suspect("resampling", f"{fix} without antialiasing", partial(_aliased, side=side)),
    ]
    yield [Suspect("resampling", f"{fix} a bilinear one", _resize(side, "BILINEAR"))]
    yield [Suspect("upside-down", "Do not turn images upside down", ImageOps.flip)]
    yield [Suspect("greyscale", "Keep images in colour", ImageOps.grayscale)]
    yield [Suspect("case", "Do not put captions in lower case", caption=str.lower)]
    yield [Suspect("case", "Do not put captions in upper case", caption=str.upper)]
    yield [
        Suspect("truncation", f"Do not cut captions at about {n} words", caption=partial(_cut, n))
        for n in (6, 4, 8, 10)
    ]
    for name, stack in stacks_in(network) if network is not None else ():
        yield [dropped_block(name, stack, len(stack) - 1)]


def dropped_block(name: str, stack: Any, index: int) -> Suspect:
    path, swap = f"{name}.{index}", (stack, str(index), Skipped())
    return Suspect(path, f"Restore `{path}`, which the candidate leaves out", swaps=[swap])


def _crop(image: Image.Image, part: float = 1) -> Image.Image:
    side = round(min(image.size) * part)
    left, top = (image.width - side) // 2, (image.height - side) // 2
    return image.crop((left, top, left + side, top + side))


def _pad(colour: str, image: Image.Image) -> Image.Image:
    return ImageOps.pad(image, (max(image.size), max(image.size)), color=colour)


def _resize(side: int, resampling: str) -> Callable[[Image.Image], Image.Image]:
    return lambda image: image.resize((side, side), Image.Resampling[resampling])


def _aliased(image: Image.Image, side: int) -> Image.Image:
    """Bilinear from four pixels only, as OpenCV resizes by default."""
    extent = Image.Transform.EXTENT
    return image.transform((side, side), extent, (0, 0, *image.size), Image.Resampling.BILINEAR)


def _cut(words: int, caption: str) -> str:
    return " ".join(caption.split()[:words])


def _input_side(network: Any) -> int:
    vision = getattr(getattr(network, "config", None), "vision_config", None)
    size = getattr(vision or getattr(network, "visual", None), "image_size", None) or 224
    return int(size[0] if isinstance(size, Sequence) else size)


def _pixel_values(processor: Any) -> Iterator[Family]:
    """Each of these faults amounts to another mean and standard deviation."""
    if hasattr(processor, "image_processor"):
        owner, names = processor.image_processor, ("image_mean", "image_std")
    else:  # Normalize is the last step of OpenCLIP's transform.
        owner, names = getattr(processor[0], "transforms", [None])[-1], ("mean", "std")
    if any(getattr(owner, name, None) is None for name in names):
        return

    def suspect(name: str, fix: str, values: Any) -> Suspect:
        return Suspect(name, fix, swaps=list(zip((owner, owner), names, values, strict=True)))

    own = torch.tensor([getattr(owner, name) for name in names])
    fix = "Normalise pixels as the base does"
    for whose, values in _STATISTICS.items():
        if not torch.allclose(own, torch.tensor(values), atol=1e-3):
            yield [suspect("normalisation", f"{fix}, not by {whose} mean and deviation", values)]
    yield [suspect("normalisation", f"{fix}, not leave them from 0 to 1", (0.0, 1.0))]
    yield [suspect("rescaling", "Divide pixels by 255", (own / 255).tolist())]
    yield [suspect("rescaling", "Divide pixels by 255 only once", (own * 255).tolist())]


def _tokens(tokenizer: Any, length: int) -> Iterator[Family]:
    def suspect(
        name: str,
        fix: str,
        cut: int = length,
        width: int | None = length,
        pad: int = tokenizer.pad_token_id,
        case: Callable[[str], str] = str.lower,
    ) -> Suspect:
        """Captions are cut at `cut` tokens and padded to `width`, or if None to the longest."""

        def token_ids(texts: Sequence[str]) -> list[tuple[tuple[int, ...], bool]]:
            rows = tokenizer(list(map(case, texts)), truncation=True, max_length=cut)["input_ids"]
            size = max(map(len, rows)) if width is None else width
            return [((*ids, *[pad] * (size - len(ids))), False) for ids in rows]

        return Suspect(name, fix, encoder=partial(_with_tokens, token_ids))

    fix, wrong_pad = f"Pad every caption to {length} tokens", int(tokenizer.pad_token_id == 0)
    yield [suspect("padding", fix, width=0)]
    yield [suspect("padding", f"{fix}, not to the longest of its batch", width=None)]
    yield [suspect("padding", f"Do not pad captions with token {wrong_pad}", pad=wrong_pad)]
    for cuts in ((8, 6, 10), (16, 12, 32)):
        yield [suspect("truncation", f"Do not cut captions at about {n} tokens", n) for n in cuts]
    cased = suspect("case", "Put captions in lower case", case=str)
    yield [replace(cased, swaps=[(tokenizer, "do_lower_case", False)])]


def _with_tokens(token_ids: Callable[..., Any], encoder: TorchEncoder) -> TorchEncoder:
    def one_by_one(rows: torch.Tensor) -> torch.Tensor:
        return torch.cat([encoder.plain_text(ids[ids != FILLER][None]) for ids in rows])

    return replace(encoder, token_ids=token_ids, plain_text=one_by_one, fast_text=None)
