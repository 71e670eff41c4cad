"""Each picture and caption is embedded once, in bounded memory, whatever the model."""

import shutil
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.picture import Picture, PictureError
from pytest_vlmcomp.models.contrastive import embedder
from pytest_vlmcomp.models.contrastive.embedder import Embedder, embedder_of
from pytest_vlmcomp.scoring.cosine import score_cosine
from tests.support.contrastive_scoring import CAPTIONS, noise_rows


class Recorder:
    def __init__(self):
        self.sizes, self.texts = [], []

    def encode_images(self, images):
        self.sizes += [image.size for image in images]
        return [image.size for image in images]

    def encode_texts(self, texts):
        self.texts += texts
        return [(len(text), 1) for text in texts]


class Staged:
    """An Encoder whose towers wait until the next picture has been prepared."""

    image_batch, text_batch, notes = 2, 100, ()

    def __init__(self, total):
        self.total, self.prepared, self.embedded, self.most_waiting = total, 0, 0, 0
        self.changed = threading.Condition()

    def token_ids(self, texts):
        return [(text, False) for text in texts]

    def text_size(self, key):
        return 1

    def prepare(self, image):
        with self.changed:
            self.prepared += 1
            self.most_waiting = max(self.most_waiting, self.prepared - self.embedded)
            self.changed.notify_all()

    def embed_tokens(self, keys):
        self.wait_for(1)
        return np.ones((len(keys), 2), np.float32)

    def embed_prepared(self, prepared):
        self.wait_for(min(self.total, self.embedded + len(prepared) + 1))
        self.embedded += len(prepared)
        return np.ones((len(prepared), 2), np.float32)

    def wait_for(self, count):
        with self.changed:
            assert self.changed.wait_for(lambda: self.prepared >= count, timeout=30)


def test_the_matrix_holds_the_cosine_of_each_image_and_caption(rows):
    left, right = (replace(rows[0].images[0], crop=(0, 0, *size)) for size in ((3, 4), (12, 5)))
    row = replace(rows[0], images=(left, right), captions=("", "x"))
    (score,) = score_cosine(Recorder(), [row])
    expected = [[4 / 5, 7 / 5 / 2**0.5], [5 / 13, 17 / 13 / 2**0.5]]
    np.testing.assert_allclose(score.matrix, expected, rtol=1e-6)


def test_each_picture_and_caption_is_embedded_once_shortest_first(rows):
    recorder = Recorder()
    model = embedder_of(recorder)
    for batch in (rows[:4], rows[4:], rows):
        score_cosine(model, batch)
    assert len(recorder.sizes) == 3
    assert recorder.texts == sorted(
        (c for pair in CAPTIONS for c in pair), key=lambda c: (len(c), c)
    )


def test_pictures_are_told_apart_by_content_and_crop(rows, tmp_path):
    first, other = rows[0].images[0], rows[-1].images[0]
    copy = Picture("copy", str(shutil.copy(first.location, tmp_path)))
    recorder = Recorder()
    model = embedder_of(recorder)
    model.embed([first, copy, replace(first, crop=(0, 0, 5, 6))], [])
    Path(copy.location).write_bytes(Path(other.location).read_bytes())
    model.embed([first, copy], [])
    assert recorder.sizes == [first.open().size, (5, 6), other.open().size]


def test_only_the_most_recent_embeddings_are_kept(rows, monkeypatch):
    monkeypatch.setattr(embedder, "MAX_PICTURES", 2)
    monkeypatch.setattr(embedder, "MAX_CAPTIONS", 2)
    recorder = Recorder()
    model = embedder_of(recorder)
    assert score_cosine(model, rows) == score_cosine(Recorder(), rows)
    score_cosine(model, rows)
    assert (len(recorder.sizes), len(recorder.texts)) == (3 + 1, 6 + 4)


def test_pictures_are_prepared_while_the_model_runs_but_not_far_ahead(tmp_path):
    encoder = Staged(total=20)
    score_cosine(Embedder(encoder), noise_rows(tmp_path, images=20))
    assert encoder.embedded == 20
    assert encoder.most_waiting <= 3 * encoder.image_batch


def test_a_broken_picture_is_named_and_its_captions_are_not_embedded_again(rows, tmp_path):
    (tmp_path / "broken.png").write_text("not a picture")
    broken = replace(rows[0], images=(Picture("broken", str(tmp_path / "broken.png")),))
    recorder = Recorder()
    model = embedder_of(recorder)
    with pytest.raises(PictureError, match=r"broken\.png"):
        score_cosine(model, [*rows, broken])
    score_cosine(model, rows)
    assert len(recorder.texts) == 6


def test_a_zero_vector_spoils_only_its_own_cell(rows):
    recorder = Recorder()
    recorder.encode_texts = lambda texts: [(len(text), 0) for text in texts]
    (score,) = score_cosine(recorder, [replace(rows[0], captions=("a", ""))])
    assert np.isnan(score.matrix[0]).tolist() == [False, True]


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ([[1.0, 2.0]], r"gave shape \(1, 2\) for 2 inputs"),
        ([1.0, 2.0], r"gave shape \(2,\)"),
        ([[1.0], [1.0, 2.0]], "one row of numbers per input"),
        (None, "one row of numbers per input"),
        ([[1.0, 2.0, 3.0]] * 2, r"differ in length: \[2, 3\]"),
    ],
)
def test_embeddings_of_the_wrong_shape_get_a_message(rows, output, message):
    recorder = Recorder()
    recorder.encode_texts = lambda texts: output
    with pytest.raises(UsageError, match=message):
        score_cosine(recorder, rows[:1])
