from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_vlmcomp.examples.example import Example, Subset
from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.examples.sampling import limit_rows
from tests.support.runs import make_example

quick = settings(derandomize=True, deadline=None, max_examples=60)
images = st.lists(st.integers(0, 12), max_size=40)
limits = st.integers(1, 45)


def subset_of(images, name="s", folder="/data", uncounted=()):
    examples = (
        Example(
            "b",
            name,
            str(n),
            (Picture(f"{image}.jpg", f"{folder}/{image}.jpg"),),
            ("true", "false"),
            counted=n not in uncounted,
        )
        for n, image in enumerate(images)
    )
    return Subset(name, tuple(examples))


def names(subset):
    return {example.images[0].name for example in subset.examples}


@quick
@given(images, limits, st.integers())
def test_a_sample_is_whole_images_in_file_order_inside_the_next_larger(images, limit, seed):
    whole = subset_of(images)
    sample = limit_rows(whole, limit, seed)
    assert len(sample.examples) == min(limit, len(images))
    assert sample.is_sample == (limit < len(images))
    assert list(sample.examples) == [e for e in whole.examples if e in sample.examples]
    assert set(sample.examples) <= set(limit_rows(whole, limit + 1, seed).examples)
    left = {e.images[0].name for e in whole.examples if e not in sample.examples}
    assert len(left & names(sample)) <= 1


@quick
@given(images, images, limits)
def test_added_rows_bring_in_no_old_row_that_was_left_out(images, added, limit):
    before = limit_rows(subset_of(images), limit, 0).examples
    after = limit_rows(subset_of(images + added), limit, 0).examples
    assert {e for e in after if int(e.id) < len(images)} <= set(before)


def test_the_images_depend_on_their_names_and_the_seed_alone():
    sample = limit_rows(subset_of(range(100)), 3, 0)
    elsewhere = subset_of(reversed(range(100)), name="other", folder="/elsewhere")
    assert names(sample) == names(limit_rows(elsewhere, 3, 0)) == {"71.jpg", "2.jpg", "82.jpg"}
    assert names(sample) != names(limit_rows(elsewhere, 3, 1))


def test_uncounted_rows_are_the_first_to_go():
    sample = limit_rows(subset_of(range(5), uncounted={1, 3}), 4, 0)
    assert [example.id for example in sample.examples] == ["0", "2", "4"]
    assert not sample.is_sample


@pytest.mark.parametrize(("limit", "rows"), [(1, 4), (4, 4), (7, 4), (8, 8), (11, 8)])
def test_a_sample_holds_whole_bundles(limit, rows):
    examples = tuple(make_example(row, bundles=(f"set {row // 4}",)) for row in range(20))
    sample = limit_rows(Subset("cats", examples), limit, seed=0).examples
    assert list(Counter(example.bundles for example in sample).values()) == [4] * (rows // 4)
