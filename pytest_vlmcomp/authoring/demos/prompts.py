"""What the chat model is asked: lists of four objects, in the paper's two prompts to the letter."""

import re
from collections.abc import Sequence

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.files.storage import digest_of
from pytest_vlmcomp.tables.cells import tidy

_LENGTH = 4
_EVERYDAY = tidy("""
    apple backpack ball banana basket bench bicycle bird boat book bottle bowl bus cake camera
    candle car cat chair clock cow cup dog duck elephant fence giraffe guitar hat horse kite ladder
    lamp laptop mirror pillow pizza rabbit sheep shoe skateboard sofa suitcase table teapot tree
    umbrella vase
""").split()

SYSTEM = "Reply with one caption of one sentence, and nothing else."
"""Not the paper's: without it, a chat model wraps the caption in small talk."""

CHANGES = {
    "swap": "swapping two of its objects, or two of its attributes, with each other",
    "replace": "replacing one object, attribute or relation with a different one",
    "add": "adding one object or attribute that it does not mention",
}

Objects = tuple[str, ...]


def caption_prompt(objects: Sequence[str]) -> str:
    """Section 3."""
    return (
        f"Generate a caption for an image which is made of 4 objects: {', '.join(objects)}. "
        "Can you combine them into a compositionally aware caption?"
    )


def counter_prompt(caption: str, change: str | None) -> str:
    """Appendix B, or a request for one kind of change."""
    how = "with the same objects in a different position/attribute"
    if change:
        how = (
            f"by {CHANGES[change]}. Keep every other word as it is. "
            "The result must be fluent, and false of the same image"
        )
    return f"Generate counter caption to this one, {how}: \u2018{caption}\u2019."


def seeded_objects(seed: int, number: int) -> Objects:
    """A list does not depend on how many there are, so a set can grow without paying again."""
    return tuple(sorted(_EVERYDAY, key=lambda name: digest_of([seed, number, name]))[:_LENGTH])


def split_objects(text: str) -> Objects:
    objects = tuple(filter(None, map(tidy, re.split(r"[,;\t\n\uff0c\u3001]", text))))
    if len(objects) != _LENGTH:
        raise UsageError(
            f"--objects {text!r:.80} names {len(objects)}, not {_LENGTH}. Separate them with "
            'commas, as in --objects "cat, sofa, lamp, red book".'
        )
    return objects
