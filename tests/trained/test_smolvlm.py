"""SmolVLM's trained weights, through the plugin."""

import json
import shutil
from collections import defaultdict

import pytest

pytestmark = [pytest.mark.real_data, pytest.mark.slow]


@pytest.fixture(scope="module")
def reference(sample):
    return sample.reference("smolvlm.csv")


@pytest.fixture(scope="module")
def data_option(sample, reference):
    """A data folder with only the rows that have reference scores."""
    source, folder = sample.shared / "data", sample.folder / "data"
    shutil.copytree(source, folder)
    ids = defaultdict(list)
    for subset, id_ in reference:
        ids[subset].append(id_)
    for subset, wanted in ids.items():
        file = folder / "sugarcrepe" / f"{subset}.json"
        rows = json.loads(file.read_text())
        file.write_text(json.dumps({id_: rows[id_] for id_ in wanted}))
    return f"--vlm-data={folder}"


def test_yes(sample, reference, data_option):
    assert sample.run("yes", "smolvlm", "--vlm-scorer=yes", data_option) == 0
    expected = {key: [row["yes_true"], row["yes_false"]] for key, row in reference.items()}
    sample.assert_close("yes", expected, 0.02)


def test_choice(sample, reference, data_option):
    def odds(row):
        first = row["b_true_first"] - row["a_true_first"]
        return (first + row["a_true_second"] - row["b_true_second"]) / 2

    assert sample.run("choice", "smolvlm", data_option) == 0
    sample.assert_close("choice", {key: [0, odds(row)] for key, row in reference.items()}, 0.02)
