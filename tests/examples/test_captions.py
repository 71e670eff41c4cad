import pytest

from pytest_vlmcomp.examples.example import Example, standardise
from pytest_vlmcomp.examples.picture import BLANK


def standardised(*captions, images=1):
    return standardise(Example("b", "s", "0", (BLANK,) * images, captions)).captions


@pytest.mark.parametrize("same", ["a dog, running", "A  dog running.", "a dog , running\n"])
def test_a_false_caption_with_the_same_words_is_dropped(same):
    assert standardised(" a dog,\trunning", same, "a  cat") == ("a dog, running", "a cat")


@pytest.mark.parametrize(
    "captions",
    [
        ("dog bites man", "man bites dog"),
        ("now here", "nowhere"),
        ("-5 degrees", "5 degrees"),
        ("1.5 m", "15 m"),
        ("x < y", "x > y"),
        ("猫が犬を追う", "犬が猫を追う"),
        ("\N{DOG}", "\N{CAT}"),
    ],
)
def test_other_false_captions_stay(captions):
    assert standardised(*captions) == captions


def test_a_caption_that_belongs_to_an_image_always_stays():
    assert standardised("eat, kids", "eat kids", images=2) == ("eat, kids", "eat kids")
