import pytest

from pytest_vlmcomp.authoring.negatives import proposing
from pytest_vlmcomp.authoring.negatives.candidates import KINDS, Caption
from pytest_vlmcomp.authoring.negatives.parsing import grammar_tags
from pytest_vlmcomp.examples.example import words_of
from pytest_vlmcomp.examples.picture import BLANK


@pytest.fixture
def propose(fakes, monkeypatch):
    monkeypatch.setattr(proposing, "_OF_EACH_KIND", 99)

    def propose(text, kind):
        captions = [Caption("id", BLANK, text, (text,))]
        return {c.text for c in proposing.propose_locally(set(words_of(text)), 0, captions, kind)}

    return propose


WRITTEN = {
    "swap_attribute": {
        "An orange cup on a blue tray.": "A blue cup on an orange tray.",
        "A black and white dog on a red couch.": "A red dog on a black and white couch.",
        "A wooden bench near a red boat.": "A red bench near a wooden boat.",
        "A man in a red shirt holds an umbrella.": "A man in a shirt holds a red umbrella.",
        "A BLUE CAR BEHIND AN ORANGE BUS": "AN ORANGE CAR BEHIND A BLUE BUS",
    },
    "swap_object": {
        "Men are chasing dogs.": "Dogs are chasing men.",
        "A woman cooks while a man watches.": "A man cooks while a woman watches.",
        "Two dogs in front of an old car.": "An old car in front of two dogs.",
        "A girl on a bench near a bike.": "A girl on a bike near a bench.",
    },
    "swap_count": {
        "Two cats and three dogs.": "Three cats and two dogs.",
        "Two men are standing near a bus.": "A man is standing near two buses.",
        "A woman watches two children.": "Two women watch a child.",
        "A group of people near an elephant.": "A person near several elephants.",
    },
    "replace_count": {
        "Two dogs run.": "Five dogs run.",
        "A herd of cows in a field.": "A pair of cows in a field.",
    },
    "replace_relation": {
        "A dog in front of a car.": "A dog behind a car.",
        "A cup on top of a table.": "A cup under a table.",
        "A dog is sitting on a bed.": "A dog is standing on a bed.",
        "A man in a hat is standing in a field.": "A man in a hat is sitting in a field.",
        "A girl rides a horse.": "A girl feeds a horse.",
    },
    "replace_attribute": {"An empty bus.": "A crowded bus.", "A young man.": "An old man."},
    "replace_object": {
        "A man holds a tennis racket.": "A man holds a golf club.",
        "A wrench on an anvil.": "An owl on an anvil.",
        "Two puppies near a bench.": "Two cats near a bench.",
        "Men eat hot dogs.": "Men eat burgers.",
    },
}


@pytest.mark.parametrize(("kind", "true"), [(k, true) for k in KINDS for true in WRITTEN[k]])
def test_each_kind_is_written_with_fitting_articles_numbers_and_capitals(propose, kind, true):
    assert WRITTEN[kind][true] in propose(true, kind)


@pytest.mark.parametrize(
    ("true", "kind"),
    [
        ("A man and a woman.", "swap_object"),
        ("A cat next to a dog.", "swap_object"),
        ("A man is riding a horse.", "swap_object"),
        ("A gray cat on a silver car.", "swap_attribute"),
        ("A white dog near a toilet.", "swap_attribute"),
        ("A cat looks at a person holding a bottle.", "swap_object"),
        ("People are sitting on elephants with a chair.", "swap_count"),
        ("A man holding a baby.", "swap_object"),
        ("A female player swings her racket.", "replace_attribute"),
        ("Two men sit on a bench.", "swap_count"),
        ("Two men with their dog near a car.", "swap_count"),
        ("A black and white photo of a dog.", "replace_attribute"),
        ("A black man smiles.", "replace_attribute"),
        ("A little girl.", "replace_attribute"),
        ("A glass of orange juice.", "replace_attribute"),
        ("He waves his hand at a man.", "replace_object"),
        ("A train on the tracks.", "replace_object"),
        ("Sail boats sail over a body of water.", "replace_object"),
        ("A two-storey house.", "replace_count"),
        ("A cup is sitting there.", "replace_relation"),
    ],
)
def test_a_change_that_would_be_true_or_absurd_is_not_offered(propose, true, kind):
    assert not propose(true, kind)


def test_a_verb_of_motion_stays_one(propose):
    found = propose("A dog is running across a field.", "replace_relation")
    assert found == {"A dog is walking across a field."}


def test_an_animal_keeps_a_natural_colour(propose):
    assert propose("A white horse.", "replace_attribute") == {"A black horse.", "A brown horse."}


def test_vague_words_backdrops_and_people_fill_no_blank(propose):
    assert propose("A wrench.", "replace_object") == {"An owl.", "A goat.", "An owls.", "A desk."}


@pytest.mark.parametrize("text", ["red", "Two", "of", "two of", "a", "Dogs", "left", "...", "犬"])
def test_a_fragment_raises_nothing(propose, text):
    for kind in KINDS:
        assert text not in propose(text, kind)


def test_a_slip_of_number_changes_the_tags_and_a_shorter_name_does_not():
    texts = ["A man holds a tennis racket.", "A man holds a cup.", "A man holds a cups."]
    true, shorter, slipped = map(grammar_tags, texts)
    assert true == shorter != slipped
