"""The real `datasets` and Hub clients against a loopback Hub, in a process of their own.

Both read their endpoint when they are imported.
"""

import hashlib
import io
import json
import os
import subprocess
import sys

import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image

from pytest_vlmcomp.errors import DataUnavailable, UsageError
from pytest_vlmcomp.examples.example import DataRequest
from pytest_vlmcomp.tables.loading import load_table
from pytest_vlmcomp.tables.reference import TableRef
from tests.support.file_server import serving

OLD, NEW = "a" * 40, "b" * 40
COLUMNS = (("image", "photo"), ("caption", "true"), ("negative_caption", "false"))
CLIENT = """
import json, sys
import datasets.config
from pytest_vlmcomp.examples.example import DataRequest
from pytest_vlmcomp.tables.reference import TableRef
from pytest_vlmcomp.tables.loading import load_table
from pytest_vlmcomp.errors import VlmcompError

datasets.config.USE_PARQUET_EXPORT = False  # It would ask a second host.
for line in sys.stdin:
    try:
        table = load_table(TableRef(**json.loads(line)), DataRequest())
        answer = [
            [table.name, e.subset, *e.captions, e.images[0].open().getpixel((0, 0))]
            for subset in table.subsets
            for e in subset.examples
        ]
    except VlmcompError as error:
        answer = f"{type(error).__name__}: {error}"
    print(json.dumps(answer), flush=True)
"""


def png(colour):
    Image.new("RGB", (2, 2), colour).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def parquet(caption):
    row = {"photo": {"bytes": png("red"), "path": None}, "true": caption, "false": "NA", "kind": 1}
    features = {
        "photo": {"_type": "Image"},
        "true": {"_type": "Value", "dtype": "string"},
        "false": {"_type": "Value", "dtype": "string"},
        "kind": {"_type": "ClassLabel", "names": ["dogs", "cats"]},
    }
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pyarrow.Table.from_pylist([row], metadata=metadata)
    pyarrow.parquet.write_table(table, content := io.BytesIO())
    return content.getvalue()


def publish(server, repo, commit, files):
    def put_json(path, value):
        server.put(f"/api/datasets/{repo}{path}", json.dumps(value).encode())

    for path in ("", f"/revision/{commit}"):
        put_json(path, {"id": repo, "sha": commit})
    tree = [
        {"type": "file", "path": name, "size": len(body), "oid": hashlib.sha1(body).hexdigest()}
        for name, body in files.items()
    ]
    put_json(f"/tree/{commit}", tree)
    missing = {"status": 404, "headers": {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}}
    for name in ("README.md", f"{repo.partition('/')[2]}.py", ".huggingface.yaml"):
        server.put(f"/datasets/{repo}/resolve/{commit}/{name}", **missing)
    server.put(f"/datasets/{repo}/resolve/{commit}/dataset_infos.json", **missing)
    server.put(f"/api/datasets/{repo}/tree/{commit}/data", **missing)
    for entry, body in zip(tree, files.values(), strict=True):
        headers = {"ETag": entry["oid"], "X-Repo-Commit": commit}
        server.put(f"/datasets/{repo}/resolve/{commit}/{entry['path']}", body, headers=headers)


@pytest.fixture(scope="module")
def server():
    with serving() as server:
        yield server


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("hub")


@pytest.fixture(scope="module")
def load(server, home):
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("HF_", "VLMCOMP_"))} | {
        "HF_ENDPOINT": server.url,
        "HF_HOME": str(home / "hf"),
        "HF_UPDATE_DOWNLOAD_COUNTS": "0",  # It would ask a third host.
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_XET": "1",
        "USE_TORCH": "0",
        "VLMCOMP_HOME": str(home),
    }
    with subprocess.Popen(
        [sys.executable, "-c", CLIENT],
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as client:

        def load(location, **options):
            print(json.dumps({"location": location, **options}), file=client.stdin, flush=True)
            return json.loads(client.stdout.readline())

        yield load


def test_only_the_test_split_is_fetched_and_only_once(server, load, home, monkeypatch):
    publish(server, "me/pets", OLD, {"train.parquet": parquet("x"), "test.parquet": parquet("cat")})
    columns = (*COLUMNS, ("subset", "kind"))
    assert load("hf:me/pets", columns=columns) == [["pets", "cats", "cat", "NA", [255, 0, 0]]]
    assert not server.hits(f"pets/resolve/{OLD}/train")
    server.requests.clear()
    assert load("hf:me/pets", columns=columns)[0][2] == "cat"
    assert [request.path for request in server.requests] == ["/api/datasets/me/pets"]

    monkeypatch.setenv("VLMCOMP_HOME", str(home))
    offline = load_table(TableRef("hf:me/pets", columns), DataRequest())
    assert offline.subsets[0].examples[0].captions == ("cat", "NA")


def test_a_new_commit_is_followed_unless_one_is_pinned(server, load):
    for commit, caption in ((OLD, "old"), (NEW, "new")):
        publish(server, "me/moving", commit, {"train.parquet": parquet(caption)})
        assert load("hf:me/moving", columns=COLUMNS)[0][2] == caption
    assert load("hf:me/moving", columns=COLUMNS, revision=OLD)[0][2] == "old"


def test_images_as_files_beside_the_rows(server, load):
    row = {"file_name": "a.png", "caption": "t", "negative_caption": "f"}
    files = {"metadata.jsonl": json.dumps(row).encode(), "a.png": png("blue")}
    publish(server, "me/folder", OLD, files)
    assert load("hf:me/folder") == [["folder", "all", "t", "f", [0, 0, 255]]]
    files = {"test.jsonl": json.dumps(row).encode(), "a.png": png("blue")}
    publish(server, "me/paths", OLD, files)
    assert load("hf:me/paths", columns=[["image", "file_name"]])[0][4] == [0, 0, 255]


def test_faults_are_named(server, load):
    publish(server, "me/two", OLD, {"train.parquet": parquet("a"), "dev.parquet": parquet("b")})
    assert "Add #split=NAME" in load("hf:me/two", columns=COLUMNS)
    assert "Did you mean 'train'" in load("hf:me/two", columns=COLUMNS, split="trian")
    assert "there is no 'image' column" in load("hf:me/two", split="train")
    assert load("hf:me/two", columns=COLUMNS, split="validation")[0][2] == "b"
    server.put("/api/datasets/me/gated", status=401)
    for location in ("hf:me/gated", "hf:me/absent"):
        assert load(location).startswith(f"DataUnavailable: Could not download {location}:")


@pytest.mark.parametrize("revision", [None, OLD])
def test_offline_nothing_is_downloaded(revision):
    with pytest.raises(DataUnavailable, match="VLMCOMP_OFFLINE"):
        load_table(TableRef("hf:me/pets", revision=revision), DataRequest())


def test_a_location_that_is_no_id():
    with pytest.raises(UsageError, match="is not hf:OWNER/NAME"):
        load_table(TableRef("hf:../pets"), DataRequest())
