"""Benchmark files in their documented formats, on disk or on a loopback server."""

import hashlib
import io
import json
import tarfile
import zipfile

from PIL import Image

from pytest_vlmcomp.benchmarks.catalogue import OFFICIAL_ROWS
from pytest_vlmcomp.sources.archives import COCO_URL, VAL2014, VAL2017

VAL2017_URL = COCO_URL.format("val2017")


def png(colour, size=(8, 8)):
    buffer = io.BytesIO()
    Image.new("RGB", size, colour).save(buffer, "PNG")
    return buffer.getvalue()


def boxed_png():
    """Red, with blue inside the box at x 2, y 3 that is 4 wide and 5 high."""
    image, buffer = Image.new("RGB", (10, 10), "red"), io.BytesIO()
    image.paste("blue", (2, 3, 6, 8))
    image.save(buffer, "PNG")
    return buffer.getvalue()


def zipped(files, compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(files, mode="w:gz"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def coco_zip(files, split="val2017"):
    """Filled up to the number of files that COCO's archive must have."""
    count = {"val2017": VAL2017, "val2014": VAL2014}[split].fewest_images
    files = dict.fromkeys(map(str, range(count)), b"") | files
    return zipped({f"{split}/{name}": content for name, content in files.items()})


def drive_url(file_id):
    return f"https://drive.usercontent.google.com/download?id={file_id}&export=download&confirm=t"


def github_url(module, file):
    return f"https://raw.githubusercontent.com/{module.REPO}/{module.COMMIT}/data/{file}"


def set_official_rows(monkeypatch, selection, rows):
    """Lets a few rows stand for a whole subset."""
    benchmark, subset = selection.split("/")
    monkeypatch.setitem(OFFICIAL_ROWS[benchmark], subset, rows)


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return path


def parquet(rows):
    """As the `datasets` library writes it, with {bytes, path} cells typed as images."""
    import datasets
    import pyarrow.parquet

    table = datasets.Dataset.from_list(rows)
    for column, cell in rows[0].items():
        if isinstance(cell, dict) and "bytes" in cell:
            table = table.cast_column(column, datasets.Image())
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(table.data.table, buffer)
    return buffer.getvalue()


def publish(server, repo, revision, *shards, **options):
    """Serve Parquet shards as a Hub data set's test split, and return their paths on the server."""
    files = {f"data/test-{n:05}-of-{len(shards):05}.parquet": s for n, s in enumerate(shards)}
    listing = [{"type": "directory", "path": "data", "oid": "d" * 40, "size": 0}]
    for path, body in {"README.md": b"", "data/train-00000-of-00001.parquet": b"", **files}.items():
        entry = {"type": "file", "path": path, "oid": "f" * 40, "size": len(body)}
        large = {"lfs": {"oid": sha256(body), "size": len(body), "pointerSize": 132}}
        listing.append(entry | large if body else entry)
    server.put(f"/api/datasets/{repo}/tree/{revision}", json.dumps(listing[::-1]).encode())
    served = {f"/datasets/{repo}/resolve/{revision}/{path}": s for path, s in files.items()}
    for path, shard in served.items():
        server.put(path, shard, **options)
    return list(served)
