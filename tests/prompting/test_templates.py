import pytest

from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.prompting.prompt import Demonstration, Shot
from pytest_vlmcomp.prompting.shots import DemonstrationSet, draw_shots
from pytest_vlmcomp.prompting.templates import Templates

IMAGE = Picture("query", "query")
DEMOS = DemonstrationSet(
    "set", tuple(Demonstration(Picture(f"d{n}", f"d{n}"), f"t{n}", f"f{n}") for n in range(8))
)
SHOTS = (Shot(DEMOS.demonstrations[0], True), Shot(DEMOS.demonstrations[1], False))


def test_the_papers_zero_shot_prompt():
    assert Templates(paper=True, raw=True).choice(IMAGE, "x", "y").text == (
        "USER: <image>\n Given this image and two candidate captions (A and B), which caption is"
        " the better description of the given image? Clearly state your final answer only in a"
        " single character, either A or B.\nA. x\nB. y\nASSISTANT:"
    )


def test_the_papers_few_shot_prompt_interleaves_its_images():
    prompt = Templates(SHOTS, paper=True, raw=True).choice(IMAGE, " x ", "y")
    assert prompt.text.startswith(
        "USER: Does the image match the caption?.\n"
        "A. t0\nB. f0\n<image>. The correct caption is: A\n"
        "A. f1\nB. t1\n<image>. The correct caption is: B\n"
        "USER: \nSimilarly, given an image and two captions choose the correct caption."
    )
    assert prompt.text.endswith("either A or B.\n<image>. The caption is: A. x\nB. y\nASSISTANT:")
    assert [picture.name for picture in prompt.pictures] == ["d0", "d1", "query"]


def test_the_papers_few_shot_winoground_prompt():
    text = Templates(SHOTS, paper=True, raw=True).match(IMAGE, "x").text
    assert (
        "<image>. The caption is: t1. The Caption matches the image, the answer is <Yes>.\n"
        "The caption is: f1. The Caption does not match the image, the answer is <No>.\nUSER: \n"
    ) in text
    assert text.endswith("as <Yes> or <No>.\n<image>. The caption is: x. ASSISTANT: ")


@pytest.mark.parametrize("paper", [False, True])
def test_role_markers_are_left_to_the_chat_template(paper):
    templates = Templates(SHOTS, paper)
    for prompt in (templates.choice(IMAGE, "x", "y"), templates.match(IMAGE, "x")):
        assert not prompt.raw
        assert "USER" not in prompt.text
        assert "ASSISTANT" not in prompt.text


def test_letters_are_balanced_and_the_seed_decides_the_draw():
    for seed in range(20):
        for count in range(1, 9):
            shots = draw_shots(DEMOS, count, seed)
            assert len({shot.demonstration for shot in shots}) == count
            assert abs(2 * sum(shot.true_first for shot in shots) - count) <= 1
    assert len({draw_shots(DEMOS, 5, seed) for seed in range(20)}) == 20
    assert {draw_shots(DEMOS, 1, seed)[0].true_first for seed in range(20)} == {True, False}


def test_the_paper_keeps_the_sets_order():
    shots = draw_shots(DEMOS, 5, seed=3, keep_order=True)
    assert tuple(shot.demonstration for shot in shots) == DEMOS.demonstrations[:5]
