import pytest

from pytest_vlmcomp.authoring.demos.writer import Unusable, read_caption
from pytest_vlmcomp.prompting.prompt import Reply

CAPTION = "A cat naps under a child's lamp."


@pytest.mark.parametrize(
    "shape",
    [
        " {}\n",
        '"{}"',
        "'{}'",
        "\u2018{}\u2019",
        "\u201c{}\u201d",
        "**Caption:** *{}*",
        "Counter-caption: {}",
        'Sure! Here is a caption:\n\n> "{}"',
        "Certainly! Here's one: {}",
        "```\n{}\n```",
        "<think>I cannot forget the lamp.</think>\n{}",
    ],
)
def test_wrapping_is_removed(shape):
    assert read_caption(Reply(shape.format(CAPTION))) == CAPTION


@pytest.mark.parametrize(
    "text",
    [
        '"Stop" is painted above "Go"',
        "A sorry dog cannot reach the cake.",
        "A World War I cannon stands by a dog.",
        "Surely placed, a vase stands on a book.",
        "Un caf\u00e9 sur la table: #1",
    ],
)
def test_a_plain_caption_stays_as_it_is(text):
    assert read_caption(Reply(text)) == text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("I'm sorry, but I can't help with that.", "refused"),
        ("I can\u2019t assist with that request.", "refused"),
        ('"I cannot create that caption."', "refused"),
        ("Sorry, no.", "refused"),
        ("I'm not comfortable with that.", "refused"),
        ("I must refuse.", "refused"),
        ("I'd rather not.", "refused"),
        ("That isn't something I can help with.", "refused"),
        ("Unable to comply.", "refused"),
        ("This request violates the content policy.", "refused"),
        ("As an AI, images are beyond me.", "refused"),
        ("", "empty"),
        (' "" \n', "empty"),
        ("...", "empty"),
        ("Sure! Here is a caption:", "empty"),
        ("1. A cat on a mat.\n2. A mat on a cat.", "more than one"),
        ("A cat. " * 100, "more than one"),
        ("A cat\x00", "control character"),
        ("a cat naps, under a CHILD'S lamp", "equals the true caption"),
    ],
)
def test_rejections(text, cause):
    with pytest.raises(Unusable, match=cause):
        read_caption(Reply(text), unlike=CAPTION)


def test_a_cut_reply_is_rejected():
    with pytest.raises(Unusable, match="cut off"):
        read_caption(Reply("A cat naps under", finished=False))
