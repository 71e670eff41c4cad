"""The batched scores of the trained models, against plain calls."""

import pytest
import torch

from pytest_vlmcomp.authoring.negatives import language_models
from pytest_vlmcomp.authoring.negatives.language_models import CAUSAL, MASKED, Memo
from pytest_vlmcomp.errors import VlmcompError

TRUE = "A man is riding a horse on the beach."


@pytest.mark.real_data
def test_trained_models(models, shared):
    model, tokenizer = language_models._load(CAUSAL)
    texts = ["A dog.", TRUE, TRUE.replace("horse", "camel"), "A man", "A man riding is horse a."]
    for text, found in zip(texts, models.log_probs(texts), strict=True):
        ids = tokenizer(tokenizer.bos_token + text, return_tensors="pt").input_ids
        plain = -float(model(ids, labels=ids).loss) * (ids.shape[1] - 1)
        assert found == pytest.approx(plain, abs=1e-3)

    model, tokenizer = language_models._load(MASKED)
    ids = tokenizer(" A <mask> barks.", return_tensors="pt").input_ids
    logits = model(ids).logits[0, 2]
    dog, cat = tokenizer.convert_tokens_to_ids(["\u0120dog", "\u0120cat"])
    pairs = [("A dog barks.", "A cat barks."), (f"<mask> {TRUE}", f"<mask> {TRUE[:-6]}moon.")]
    lead, _ = models.masked_leads(pairs)
    assert lead == pytest.approx(float(torch.sub(logits[dog], logits[cat])), abs=1e-3)
    assert "dog" in models.fillers([("A ", " is barking at the mailman."), (TRUE, "")])[0][:3]

    others = "A man is riding a camel on the beach.", "A person rides an animal."
    verdicts = models.inferences([(TRUE, other) for other in others])
    assert [max(each, key=each.get) for each in verdicts] == ["contradiction", "entailment"]
    language_models._load.cache_clear()


def test_a_damaged_memo_is_named(tmp_path):
    (tmp_path / "memo").write_text("not a database, but long enough to be read as one" * 9)
    with pytest.raises(VlmcompError, match=r"Cannot use .*memo.*Delete it"):
        Memo(tmp_path / "memo").get("question", list)
