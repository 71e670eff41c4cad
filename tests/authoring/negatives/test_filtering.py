from collections import Counter

import pytest

from pytest_vlmcomp.authoring.negatives.candidates import Candidate, Caption
from pytest_vlmcomp.authoring.negatives.choosing import filtered
from pytest_vlmcomp.examples.picture import BLANK

TRUE, SIBLING = "A dog lies on a bed.", "A puppy naps by the lamps and a sofa."


@pytest.mark.parametrize(
    ("kind", "false", "reason"),
    [
        ("replace_object", "A cat lies on a bed.", None),
        ("replace_object", "A dog lies on a lamp.", "another caption"),
        ("replace_object", "A dog lies on a couch.", "another caption"),
        ("replace_object", "A dog lies on a cot.", "another caption"),
        ("replace_object", "A dog lies on a mattress.", "not contradicted"),
        ("replace_object", "A dog lies on a sky.", "ungrammatical"),
        ("replace_object", "A dog lies on a chairs.", "ungrammatical"),
        ("swap_object", "A bed lies on a dog.", None),
        ("swap_object", "The bed lies on the dog.", "not contradicted"),
    ],
)
def test_each_filter_drops_with_its_reason(fakes, kind, false, reason):
    fakes.entailed |= {(SIBLING, "A dog lies on a cot."), (TRUE, "The bed lies on the dog.")}
    fakes.compatible |= {"A dog lies on a mattress.", "A bed lies on a dog."}
    fakes.garbled.add("A dog lies on a sky.")
    dropped = Counter()
    kept = filtered([Candidate(Caption("id", BLANK, TRUE, (TRUE, SIBLING)), kind, false)], dropped)
    assert [row.text for row in kept] == ([] if reason else [false])
    assert [reason in each for each in dropped] == ([True] if reason else [])
