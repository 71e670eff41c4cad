"""What the chat model is asked. The paper's two prompts are kept to the letter."""

from collections.abc import Sequence

SYSTEM = "Reply with one caption of one sentence, and nothing else."
"""Not the paper's: without it, a chat model wraps the caption in small talk."""

_ONE_CHANGE = {
    "swap": "swapping two of its objects, or two of its attributes, with each other",
    "replace": "replacing one object, attribute or relation with a different one",
    "add": "adding one object or attribute that it does not mention",
}
CHANGES = tuple(_ONE_CHANGE)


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
