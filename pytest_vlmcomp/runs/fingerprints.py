"""Digests that tell whether two scores were made from the same things."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.examples.picture import BLANK, Picture, source_digest
from pytest_vlmcomp.files.storage import digest_of
from pytest_vlmcomp.prompting.prompt import Demonstration, Shot
from pytest_vlmcomp.prompting.templates import Templates
from pytest_vlmcomp.scoring.scorer import Scorer

_PLACEHOLDER = Example("", "", "", (BLANK,), ("{true}", "{false}"))
_PLACEHOLDER_SHOT = Shot(Demonstration(BLANK, "{true}", "{false}"), true_first=True)


def content_digest(example: Example, image_digest: Callable[[Picture], str] = source_digest) -> str:
    """Raises PictureError if an image is missing."""
    images = [(image_digest(image), image.crop) for image in example.images]
    content: list[object] = [images, example.captions, example.group]
    if example.true_captions != 1 or example.bundles:  # Stored records hold both forms.
        content += [example.true_captions, example.bundles]
    return digest_of(content)


def without_demonstrations(templates: Templates) -> Templates:
    """With placeholders for demonstrations, so that they do not change the prompts' digest."""
    return replace(templates, shots=(_PLACEHOLDER_SHOT,) * len(templates.shots), by_row={})


def prompts_digest(scorer: Scorer) -> str:
    """`scorer` is built from `without_demonstrations`."""
    wording = [
        (prompt.text, prompt.raw, *filter(None, [prompt.system]))
        for prompt in scorer.prompts(_PLACEHOLDER)
    ]
    return digest_of([scorer.version, wording])


def shots_digest(shots: Sequence[Shot]) -> str:
    shown = []
    for shot in shots:
        demo = shot.demonstration
        captions, crop = (demo.caption, demo.negative_caption), demo.image.crop or ()
        shown.append((source_digest(demo.image), *captions, shot.true_first, *crop))
    return digest_of(shown)
