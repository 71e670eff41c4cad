"""One example or outcome as one JSON object. Fields at their defaults are left out."""

from typing import Any

from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.scoring.scorer import Matrix

Line = dict[str, Any]


def outcome_line(outcome: Outcome) -> Line:
    line: Line = {
        "id": outcome.example.id,
        "scores": outcome.scores,
        "correct": outcome.correct,
        **example_line(outcome.example),
        "content": outcome.content,
    }
    if outcome.error is not None:
        line["error"] = outcome.error
    if outcome.details:
        line["details"] = dict(outcome.details)
    if outcome.cached:
        line["cached"] = True
    if outcome.ties_win:
        line["ties_win"] = True
    if outcome.blind_scores is not None:
        line["blind_scores"] = outcome.blind_scores
    if outcome.image_digests:
        line["image_digests"] = outcome.image_digests
    if outcome.draws:
        line["draws"] = outcome.draws
    return line


def example_line(example: Example) -> Line:
    line: Line = {
        "id": example.id,
        "captions": example.captions,
        "images": [_picture_fields(picture) for picture in example.images],
    }
    if example.group is not None:
        line["group"] = example.group
    if example.tags:
        line["tags"] = example.tags
    if not example.counted:
        line["counted"] = False
    if example.true_captions != 1:
        line["true_captions"] = example.true_captions
    if example.bundles:
        line["bundles"] = example.bundles
    return line


def outcome_from(line: Line) -> Outcome:
    example = example_from(line)
    return Outcome(
        example=example,
        scores=_matrix(line["scores"], example),
        error=line.get("error"),
        details=dict(line.get("details", ())),
        content=str(line["content"]),
        cached=line.get("cached", False),
        ties_win=line.get("ties_win", False),
        blind_scores=_matrix(line.get("blind_scores"), example),
        image_digests=tuple(line.get("image_digests", ())),
        draws=tuple(line["draws"]) if "draws" in line else None,
    )


def example_from(line: Line) -> Example:
    images = [
        Picture(image["name"], image["location"], tuple(image["crop"]) if "crop" in image else None)
        for image in line["images"]
    ]
    if not images or not line["captions"]:
        raise ValueError("an example needs an image and a caption")
    return Example(
        benchmark=line["benchmark"],
        subset=line["subset"],
        id=str(line["id"]),
        images=tuple(images),
        captions=tuple(line["captions"]),
        group=line.get("group"),
        tags=tuple(line.get("tags", ())),
        counted=line.get("counted", True),
        true_captions=line.get("true_captions", 1),
        bundles=tuple(line.get("bundles", ())),
    )


def _picture_fields(picture: Picture) -> Line:
    fields: Line = {"name": picture.name, "location": picture.location}
    if picture.crop is not None:
        fields["crop"] = picture.crop
    return fields


def _matrix(rows: list[list[float]] | None, example: Example) -> Matrix | None:
    if rows is None:
        return None
    if [len(row) for row in rows] != [len(example.captions)] * len(example.images):
        raise ValueError("the scores do not match the images and captions")
    return tuple([tuple(map(float, row)) for row in rows])
