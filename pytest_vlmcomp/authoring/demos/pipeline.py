"""From lists of objects to a folder that `--vlm-demos` reads."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

from pytest_vlmcomp.authoring.demos.painter import Painter
from pytest_vlmcomp.authoring.demos.prompts import SYSTEM, Objects, caption_prompt, counter_prompt
from pytest_vlmcomp.authoring.demos.writer import Writer
from pytest_vlmcomp.errors import ExampleError
from pytest_vlmcomp.models.served.faults import Unanswered


def generate(
    lists: Sequence[Objects], changes: Sequence[str], writer: Writer, painter: Painter
) -> int:
    """Return how many demonstrations the set has. The lists take turns at `changes`."""
    entries = []
    for number, (objects, change) in enumerate(zip(lists, cycle(changes or [None])), 1):
        print(f"{number}/{len(lists)} {', '.join(objects)}", flush=True)
        try:
            entries.append(_demonstration(objects, change, writer, painter))
        except Unanswered:  # The server is at fault, so the other lists would fail too.
            raise
        except ExampleError as error:
            print(f"  rejected: {error}")
    if entries:
        made_with = {"chat_model": writer.model, "system_prompt": SYSTEM}
        made_with |= {"image_model": painter.model, "image_size": painter.size or "default"}
        writer.folder.write_set({"format": 1, "made_with": made_with, "demonstrations": entries})
    return len(entries)


def _demonstration(
    objects: Objects, change: str | None, writer: Writer, painter: Painter
) -> dict[str, Any]:
    caption = writer.caption(caption_prompt(objects))
    # The picture costs most, so it waits until both captions are good.
    counter_caption = writer.caption(counter_prompt(caption, change), unlike=caption)
    picture = painter.picture(caption)
    print(f"  true:  {caption}\n  false: {counter_caption}")
    made_with = {
        "objects": list(objects),
        "change": change,
        "caption_prompt": caption_prompt(objects),
        "negative_caption_prompt": counter_prompt(caption, change),
        "image_prompt": caption,
        "revised_image_prompt": picture.get("revised_prompt"),
    }
    return {
        "image": picture["image"],
        "caption": caption,
        "negative_caption": counter_caption,
        "made_with": {key: value for key, value in made_with.items() if value},
    }
