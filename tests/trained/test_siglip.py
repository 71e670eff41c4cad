"""SigLIP's trained weights on all 845 rows of the SugarCrepe sample."""

import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress

import pytest

from pytest_vlmcomp.cli.main import main
from pytest_vlmcomp.gate.verdict import read_judgements
from pytest_vlmcomp.scoring.cache import FILE_NAME

pytestmark = [pytest.mark.real_data, pytest.mark.slow]
WEIGHTS = "google/siglip-base-patch16-224"


@pytest.fixture(scope="module")
def cosines(sample):
    return {key: [r["true"], r["false"]] for key, r in sample.reference("siglip.csv").items()}


@pytest.fixture(scope="module")
def recorded(sample):
    assert sample.run("recorded", "siglip", "--vlm-update-baseline") == 0
    assert sample.run("serial", "siglip") == 0
    return sample


def verdicts(sample, out):
    (judgement,) = read_judgements(sample.folder / out)
    return {verdict.name: (verdict.status, verdict.message) for verdict in judgement.verdicts}


def assert_like_serial(sample, out):
    sample.assert_close(out, sample.scores("serial"), 1e-4)
    assert verdicts(sample, out) == verdicts(sample, "serial")


def test_serial(recorded, cosines):
    recorded.assert_close("recorded", cosines, 1e-3)


def test_two_workers(recorded, cosines):
    assert recorded.run("workers", "siglip", "-n2", "--vlm-no-cache") == 0
    recorded.assert_close("workers", cosines, 1e-3)
    assert_like_serial(recorded, "workers")


def test_merged_shards(recorded):
    folder = recorded.folder
    for part in "12":
        assert recorded.run(part, "siglip", f"--vlm-shard={part}/2", "--vlm-no-cache") == 0
    options = [f"--out={folder / 'merged'}", f"--vlm-baseline-dir={folder / 'baselines'}"]
    assert main(["merge", str(folder / "1"), str(folder / "2"), *options]) == 0
    assert_like_serial(recorded, "merged")


def test_killed_three_times(recorded):
    cache = recorded.folder / "killed-cache"

    def stored():
        with suppress(sqlite3.OperationalError), closing(sqlite3.connect(cache / FILE_NAME)) as db:
            return db.execute("SELECT count(*) FROM entries").fetchone()[0]
        return 0

    for rows in (100, 300, 500):
        process = recorded.start("killed", "siglip", f"--vlm-cache={cache}")
        while stored() < rows and process.poll() is None:
            time.sleep(0.2)
        process.kill()
        assert process.wait() == -9
    kept = stored()
    assert recorded.run("killed", "siglip", f"--vlm-cache={cache}") == 0
    assert sum(bool(row.get("cached")) for row in recorded.results("killed").values()) >= kept
    assert_like_serial(recorded, "killed")


def test_bfloat16_passes(recorded):
    assert recorded.run("bfloat16", "siglip", dtype="bfloat16") == 0
    assert recorded.scores("bfloat16") != recorded.scores("serial")


def test_without_text_positions_fails(recorded):
    from transformers import AutoModel, AutoProcessor

    model, folder = AutoModel.from_pretrained(WEIGHTS), recorded.folder / "damaged-weights"
    model.text_model.embeddings.position_embedding.weight.data.zero_()
    model.save_pretrained(folder)
    AutoProcessor.from_pretrained(WEIGHTS).save_pretrained(folder)
    assert recorded.run("damaged", f"siglip@{folder}") == 1
    assert verdicts(recorded, "damaged")["sugarcrepe/all"][0] == "failed"


def test_through_open_clip(sample, cosines):
    folder = sample.folder / "open-clip-weights"
    script = sample.shared / "tools" / "siglip_to_open_clip.py"
    subprocess.run([sys.executable, script, folder], check=True)
    assert sample.run("open-clip", f"open_clip:local-dir:{folder}") == 0
    sample.assert_close("open-clip", cosines, 5e-3)
