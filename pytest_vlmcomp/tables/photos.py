"""Photos with their true captions, for `vlmcomp make` and `retrieval:`."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.tables import cells
from pytest_vlmcomp.tables.cells import FAILED_FORMULAS, PRINTED_GAPS, is_empty
from pytest_vlmcomp.tables.columns import FALSE_IMAGE, NEGATIVE, Columns, family
from pytest_vlmcomp.tables.formats import Table, read_table
from pytest_vlmcomp.tables.reference import TableRef
from pytest_vlmcomp.wording import counted, some

_TRUE_CAPTIONS = {
    "image": "caption",
    FALSE_IMAGE: NEGATIVE,
    "image_0": "caption_0",
    "image_1": "caption_1",
}
"""For each column of images, the column that describes them."""


@dataclass(frozen=True, slots=True)
class Photos:
    captions: dict[Picture, tuple[str, ...]]
    """Each photo that has a usable caption, with all of them."""
    notes: tuple[str, ...] = ()
    """Sentences that count the captions that were left out."""


def read_photos(ref: TableRef) -> Photos:
    """Read a COCO or Karpathy captions file, or any table. It need not have false captions."""
    table = _read_coco(ref) or read_table(ref, Columns(ref.columns, needs_false=False))
    found: defaultdict[Picture, dict[str, None]] = defaultdict(dict)
    left_out: defaultdict[str, list[str]] = defaultdict(list)
    for place, picture, cell in _captions_of(table):
        try:
            if is_empty(cell) or cell in (*PRINTED_GAPS, *FAILED_FORMULAS):
                raise ValueError("it is missing")
            caption = cells.caption_in(cell)
        except ValueError as error:
            left_out[str(error)].append(place)
        else:
            found[picture][caption] = None
    notes = tuple(
        f"Left out {counted(len(places), 'caption')} ({some(places, 2)}): {cause}."
        for cause, places in left_out.items()
    )
    if not found:
        raise UsageError(" ".join([f"{table.source} has no usable captions.", *notes[:3]]))
    return Photos({picture: tuple(captions) for picture, captions in found.items()}, notes)


def _captions_of(table: Table) -> Iterator[tuple[str, Picture, object]]:
    """Each true caption with its place and its photo. A photo that has none comes with None."""
    for place, row in table.rows:
        for image, column in _TRUE_CAPTIONS.items():
            typed = [cell for name, cell in row.items() if family(name) == column]
            if is_empty(row.get(image)) and (image == FALSE_IMAGE or is_empty(typed)):
                continue
            try:
                picture = cells.picture_in(row.get(image), table.folder)
            except ValueError as error:
                raise UsageError(f"{table.source}, {place}: {image}: {error}.") from error
            captions = [item for cell in typed for item in _items_in(cell) if not is_empty(item)]
            if captions or image != FALSE_IMAGE:
                yield from ((place, picture, caption) for caption in captions or [None])


def _items_in(cell: object) -> list[object]:
    with suppress(ValueError):  # A title may well start with a bracket and a quote.
        cell = cells.listed(cell) if isinstance(cell, str) else cell
    return cell if isinstance(cell, list) else [cell]


def _read_coco(ref: TableRef) -> Table | None:
    """None for any other file. The official files are larger than a table may be."""
    path = Path(ref.location)
    try:
        data = json.loads(path.read_bytes()) if path.suffix.lower() == ".json" else None
    except (OSError, ValueError, RecursionError):
        return None  # The reader of tables says what is wrong with it.
    if not (isinstance(data, dict) and isinstance(data.get("images"), list) and data["images"]):
        return None
    try:
        is_karpathy = "sentences" in data["images"][0]
        if not is_karpathy and "annotations" not in data:
            return None
        captions = _karpathy_captions(data, ref) if is_karpathy else _coco_captions(data, ref)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise UsageError(
            f"{path} is not a COCO captions file: {cause}. It needs `images`, each with its own "
            "`id` and `file_name`, and `annotations` with `image_id` and `caption`."
        ) from error
    rows = [(name, {"image": name, "caption": text}) for name, text in captions]
    return Table(ref.location, Path(ref.images or path.parent), rows)


def _karpathy_captions(data: dict[str, Any], ref: TableRef) -> list[tuple[str, object]]:
    """Those of the split that is named, else of `test`, else all."""
    splits = {image.get("split") for image in data["images"]}
    chosen = {ref.choose_split(splits - {None})} if ref.split or "test" in splits else splits
    return [
        (str(Path(image.get("filepath", ""), image["filename"])), sentence["raw"])
        for image in data["images"]
        if image.get("split") in chosen
        for sentence in image["sentences"]
    ]


def _coco_captions(data: dict[str, Any], ref: TableRef) -> list[tuple[str, object]]:
    ref.refuse_split()
    names: dict[str, str] = {}
    for image in data["images"]:
        key, name = str(image["id"]), image["file_name"]
        if names.setdefault(key, name) != name:
            raise ValueError(f"{names[key]} and {name} both have the id {key}")
    captions = [(names[str(note["image_id"])], note["caption"]) for note in data["annotations"]]
    uncaptioned = set(names.values()) - {name for name, _ in captions}
    return captions + [(name, None) for name in sorted(uncaptioned)]
