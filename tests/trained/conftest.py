import csv
import json
import os
import subprocess
import sys

import pytest

from tests.support.project import ROOT


class Sample:
    """Runs this repository's own `evals/` on the real rows, keeping its files in one folder."""

    def __init__(self, shared, folder):
        self.shared, self.folder = shared, folder
        self.environment = os.environ | {
            "VLMCOMP_HOME": str(folder / "home"),
            "VLMCOMP_DATA": str(shared / "data"),
            "VLMCOMP_OFFLINE": "1",
            "GITHUB_STEP_SUMMARY": "",
        }

    def start(self, out, model, *args, benchmark="sugarcrepe", dtype="float32", **variables):
        command = [
            *(sys.executable, "-m", "pytest", "evals", "-p", "no:cacheprovider"),
            f"--model={model}",
            f"--vlm-benchmark={benchmark}",
            f"--vlm-dtype={dtype}",
            f"--vlm-baseline-dir={self.folder / 'baselines'}",
            f"--vlm-out={self.folder / out}",
        ]
        return subprocess.Popen([*command, *args], cwd=ROOT, env=self.environment | variables)

    def run(self, *args, **options):
        return self.start(*args, **options).wait()

    def results(self, out):
        lines = (self.folder / out / "results.jsonl").read_text().splitlines()
        return {(row["subset"], row["id"]): row for row in map(json.loads, lines)}

    def scores(self, out):
        return {key: row["scores"][0] for key, row in self.results(out).items()}

    def reference(self, name):
        with (self.shared / "reference" / name).open(newline="") as file:
            return {
                (row.pop("subset"), row.pop("id")): {k: float(v) for k, v in row.items()}
                for row in csv.DictReader(file)
            }

    def assert_close(self, out, expected, tolerance):
        scores = self.scores(out)
        assert scores.keys() == expected.keys()
        gaps = [abs(a - b) for k in scores for a, b in zip(scores[k], expected[k], strict=True)]
        print(f"{out}: {len(scores)} rows, largest difference {max(gaps):.2g}")
        assert max(gaps) <= tolerance


@pytest.fixture(scope="module")
def sample(shared, tmp_path_factory):
    return Sample(shared, tmp_path_factory.mktemp("sample"))
