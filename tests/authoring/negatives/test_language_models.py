"""The batched scores of the trained models, against plain calls."""

import pytest

from pytest_vlmcomp.authoring.negatives import language_models
from pytest_vlmcomp.authoring.negatives.language_models import CAUSAL, OUTSIDE

pytestmark = pytest.mark.real_data

TRUE = "A man is riding a horse on the beach."


@pytest.fixture(autouse=True)
def _unload(shared):
    yield
    language_models._load.cache_clear()


@pytest.mark.parametrize("name", [CAUSAL, OUTSIDE])
def test_a_lead_is_the_difference_of_two_log_probabilities(name):
    model, tokenizer = language_models._load(name)

    def log_prob(text):
        ids = tokenizer(tokenizer.bos_token + text, return_tensors="pt").input_ids
        return -float(model(ids, labels=ids).loss) * (ids.shape[1] - 1)

    texts = ["A dog.", TRUE.replace("horse", "camel"), "A man", "A man riding is horse a."]
    found = language_models.leads([(TRUE, text) for text in texts], name)
    assert found == pytest.approx([log_prob(TRUE) - log_prob(text) for text in texts], abs=1e-3)


def test_fillers_and_inferences():
    blanks = [("A ", " is barking at the mailman."), (f"<mask> {TRUE}", "")]
    assert "dog" in language_models.fillers(blanks)[0][:3]
    others = "A man is riding a camel on the beach.", "A person rides an animal."
    verdicts = language_models.inferences([(TRUE, other) for other in others]).values()
    assert [max(each, key=each.get) for each in verdicts] == ["contradiction", "entailment"]
