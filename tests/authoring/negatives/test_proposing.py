import pytest

from pytest_vlmcomp.authoring.negatives.proposing import LocalProposer, skeletons


@pytest.fixture
def propose(fakes, models):
    def propose(caption, kind):
        proposer = LocalProposer(models, [[caption]], 0)
        return {text for n in range(4) for text in proposer.candidates([caption], kind, n)[0]}

    return propose


@pytest.mark.parametrize(
    ("true", "kind", "false"),
    [
        ("A cat sleeps on an old suitcase.", "swap_object", "A suitcase sleeps on an old cat."),
        ("Men are chasing dogs.", "swap_object", "Dogs are chasing men."),
        ("An orange cup on a blue tray.", "swap_attribute", "A blue cup on an orange tray."),
        ("Two cats and three dogs.", "swap_attribute", "Three cats and two dogs."),
        ("An empty bus.", "replace_attribute", "A crowded bus."),
        ("A dog in front of a car.", "replace_relation", "A dog behind a car."),
        ("A cup on top of a book.", "replace_relation", "A cup under a book."),
        ("Two dogs run.", "replace_count", "Five dogs run."),
        ("A man holds a tennis racket.", "replace_object", "A man holds an umbrella."),
        ("A man holds a wrench.", "replace_object", "A man holds an owl."),
        ("Two puppies near a bench.", "replace_object", "Two cats near a bench."),
        ("Men eat hot dogs.", "replace_object", "Women eat hot dogs."),
        ("Men eat hot dogs.", "replace_object", "Men eat pizzas."),
        ("A dog is sitting on a bed.", "replace_relation", "A dog is standing on a bed."),
    ],
)
def test_each_kind_is_written_with_fitting_articles_and_capitals(propose, true, kind, false):
    assert false in propose(true, kind)


@pytest.mark.parametrize(
    ("true", "kind"),
    [
        ("A cat and a dog.", "swap_object"),
        ("A cat next to a dog.", "swap_object"),
        ("A black and white photo of a dog.", "replace_attribute"),
        ("A black man smiles.", "replace_attribute"),
        ("He waves his hand at a man.", "replace_object"),
        ("A two-storey house.", "replace_count"),
    ],
)
def test_a_change_that_may_leave_the_caption_true_is_not_offered(propose, true, kind):
    assert not propose(true, kind)


def test_vague_words_backdrops_and_people_fill_no_blank(propose):
    assert propose("A wrench.", "replace_object") == {"An owl.", "A goat.", "An owls.", "A desk."}


def test_a_thing_has_no_posture(propose):
    assert not propose("A cup is sitting there.", "replace_relation")


def test_a_slip_of_number_changes_the_skeleton_and_a_shorter_name_does_not():
    texts = ["A man holds a tennis racket.", "A man holds a cup.", "A man holds a cups."]
    true, shorter, slipped = map(skeletons(texts).get, texts)
    assert true == shorter != slipped
