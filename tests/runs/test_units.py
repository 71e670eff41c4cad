from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_vlmcomp.examples.example import Example, Subset
from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.models.spec import ModelSpec
from pytest_vlmcomp.results.run import Mode
from pytest_vlmcomp.runs.tasks import Task, image_of, in_shard, rows_of, units_of

subsets = st.lists(st.lists(st.integers(0, 30), min_size=1, max_size=40), min_size=1, max_size=3)


def rows_for(images_by_subset):
    def task(name, images):
        examples = [Example("b", name, "", (Picture(str(n), ""),), ()) for n in images]
        spec = ModelSpec("m", "m", "py", "")
        return Task(spec, Mode(), "b", Subset(name, tuple(examples)), None, None)

    return rows_of([task(str(n), images) for n, images in enumerate(images_by_subset)])


def assert_images_are_whole(rows, parts):
    assert Counter(row for part in parts for row in part) == Counter(rows)
    assert sum(len(set(map(image_of, part))) for part in parts) == len(set(map(image_of, rows)))


@settings(derandomize=True, deadline=None)
@given(subsets, st.integers(1, 20))
def test_units(images, size):
    rows = rows_for(images)
    units = units_of(rows, size)
    assert_images_are_whole(rows, units)
    assert all(len(unit) <= size or len(set(map(image_of, unit))) == 1 for unit in units)


@settings(derandomize=True, deadline=None)
@given(subsets, st.integers(1, 6))
def test_shards_are_balanced(images, count):
    rows = rows_for(images)
    shards = [in_shard(rows, part, count) for part in range(1, count + 1)]
    assert_images_are_whole(rows, shards)
    assert max(map(len, shards)) - min(map(len, shards)) <= max(
        Counter(map(image_of, rows)).values()
    )
