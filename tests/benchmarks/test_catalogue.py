from dataclasses import replace
from pathlib import Path

import pytest

from pytest_vlmcomp.benchmarks.catalogue import (
    BUILT_IN,
    benchmark_name,
    load_benchmark,
    may_republish,
    runs_by_default,
)
from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.example import DataRequest
from pytest_vlmcomp.tables.reference import TableRef
from tests.support.benchmark_files import png, put


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("sugarcrep", {}, "Did you mean 'sugarcrepe'"),
        ("aro", {"subsets": ("vg_relations",)}, "Did you mean 'vg_relation'"),
    ],
)
def test_a_bad_request_is_refused(name, options, message):
    with pytest.raises(UsageError, match=message):
        load_benchmark(name, DataRequest(**options))


def test_a_missing_data_folder_is_not_made_up_for_by_a_download(tmp_path):
    with pytest.raises(UsageError, match="does not exist"):
        load_benchmark("sugarcrepe", DataRequest(tmp_path / "typo"))


@pytest.mark.parametrize("name", ["sugarcrepe", "aro", "winoground"])
def test_data_that_cannot_be_had_says_how_to_get_it(name):
    benchmark = load_benchmark(name, DataRequest())
    assert tuple(subset for subset, _ in benchmark.unavailable) == BUILT_IN[name]
    for _, message in benchmark.unavailable:
        assert message.count("VLMCOMP_OFFLINE") == 1
        assert f"vlmcomp download {name}" in message


def test_subsets_are_selected_and_limited():
    benchmark = load_benchmark("shapes", DataRequest(subsets=("pairs", "objects"), limit=5))
    assert benchmark.subset_names == BUILT_IN["shapes"]
    found = [(s.name, len(s.examples), s.is_sample) for s in benchmark.subsets]
    assert found == [("objects", 5, True), ("pairs", 5, True)]


@pytest.fixture
def table(tmp_path):
    put(tmp_path / "a.png", png("red"))
    lines = [
        "id,subset,image,caption,negative_caption",
        "one,good,a.png,a  cat,a dog",
        "two,good,a.png,a  cow,a dog",
        "three,other,a.png,a cat,a hen",
    ]
    return TableRef(str(put(tmp_path / "pets.csv", "\n".join(lines).encode())))


def test_a_users_table_gets_the_same_selection_rules_and_limit(table):
    [subset] = load_benchmark(table, DataRequest(subsets=("good",), limit=1)).subsets
    assert [example.captions for example in subset.examples] == [("a cat", "a dog")]
    assert subset.is_sample
    assert benchmark_name(table) == "pets"


def test_a_users_row_with_no_false_caption_left_is_named(table):
    path = Path(table.location)
    path.write_text(path.read_text().replace("a hen", "A cat."))
    with pytest.raises(UsageError, match=r"pets\.csv, line 4: the row has no false caption"):
        load_benchmark(table, DataRequest())
    assert len(load_benchmark(table, DataRequest(protocol="paper")).subsets) == 2


def test_a_table_may_be_called_like_a_benchmark_that_runs_only_when_named(table):
    named = replace(table, name="valse")
    assert load_benchmark(named, DataRequest()).name == "valse"
    assert runs_by_default(named)
    with pytest.raises(UsageError, match="name of a built-in benchmark"):
        load_benchmark(replace(table, name="Winoground"), DataRequest())


def test_the_defaults_and_the_pictures_that_may_not_be_republished():
    assert set(filter(runs_by_default, BUILT_IN)) == {"shapes", "sugarcrepe", "aro", "winoground"}
    names = [*BUILT_IN, "pets", "my-Winoground"]
    assert [name for name in names if not may_republish(name)] == ["winoground", "my-Winoground"]
