"""What the chat model is asked: lists of four objects, in the paper's two prompts to the letter."""

import re
from collections.abc import Sequence

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.files.storage import digest_of
from pytest_vlmcomp.tables.cells import MAX_NAME, check_caption, tidy

MAX_LISTS = 100
_LENGTH = 4
_EVERYDAY = tidy("""
    apple backpack ball banana basket bench bicycle bird boat book bottle bowl bus cake camera
    candle car cat chair clock cow cup dog duck elephant fence giraffe guitar hat horse kite ladder
    lamp laptop mirror pillow pizza rabbit sheep shoe skateboard sofa suitcase table teapot tree
    umbrella vase
""").split()

SYSTEM = "Reply with one caption of one sentence, and nothing else."
"""Not the paper's: without it, a chat model wraps the caption in small talk."""

_ONE_CHANGE = {
    "swap": "swapping two of its objects, or two of its attributes, with each other",
    "replace": "replacing one object, attribute or relation with a different one",
    "add": "adding one object or attribute that it does not mention",
}
CHANGES = tuple(_ONE_CHANGE)

Objects = tuple[str, ...]


def caption_prompt(objects: Sequence[str]) -> str:
    """Section 3."""
    return (
        f"Generate a caption for an image which is made of 4 objects: {', '.join(objects)}. "
        "Can you combine them into a compositionally aware caption?"
    )


def counter_prompt(caption: str, change: str | None) -> str:
    """Appendix B, or a request for one kind of change."""
    if change is None:
        how = "with the same objects in a different position/attribute"
    else:
        how = (
            f"by {_ONE_CHANGE[change]}. Keep every other word as it is. "
            "The result must be fluent, and false of the same image"
        )
    return f"Generate counter caption to this one, {how}: \u2018{caption}\u2019."


def seeded_lists(count: int, seed: int) -> list[Objects]:
    """A larger count extends a smaller one's lists, so a set can grow without paying again."""
    _check_count(count)
    return [
        tuple(sorted(_EVERYDAY, key=lambda name: digest_of([seed, number, name]))[:_LENGTH])
        for number in range(count)
    ]


def given_lists(texts: Sequence[str]) -> list[Objects]:
    _check_count(len(texts))
    lists = [_split(text) for text in texts]
    for place, objects in enumerate(lists):
        if objects in lists[:place]:
            raise UsageError(f"--objects {', '.join(objects)!r} is given twice.")
    return lists


def _split(text: str) -> Objects:
    objects = tuple(filter(None, map(tidy, re.split(r"[,;\t\n\uff0c\u3001]", text))))
    where = f"--objects {text!r:.80}"
    if len(objects) != _LENGTH:
        raise UsageError(
            f"{where} names {len(objects)}, not {_LENGTH}. Separate them with commas, "
            'as in --objects "cat, sofa, lamp, red book".'
        )
    for name in objects:
        if len(name) > MAX_NAME:
            raise UsageError(f"{where}: a name is over the limit of {MAX_NAME} characters.")
        try:
            check_caption(name)
        except ValueError as error:
            raise UsageError(f"{where}: {error}.") from error
    return objects


def _check_count(count: int) -> None:
    if not 1 <= count <= MAX_LISTS:
        raise UsageError(f"A generated set has 1 to {MAX_LISTS} demonstrations, not {count}.")
