"""The manual's ONNX recipe, run as written."""

import re
import shutil
import sys

import numpy as np
import pytest

from tests.support.contrastive_scoring import cosines, loaded, transformers_cosines
from tests.support.project import ROOT


@pytest.mark.parametrize("family", ["siglip", pytest.param("clip", marks=pytest.mark.slow)])
def test_an_export_scores_as_its_original(tiny, rows, tmp_path, monkeypatch, request, family):
    export, model = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/models.md").read_text())
    shutil.copytree(tiny(family), tmp_path / "ckpt")
    (tmp_path / "exported.py").write_text(model)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    request.addfinalizer(lambda: sys.modules.pop("exported", None))
    exec(export, {})
    expected = transformers_cosines(tiny(family), rows)
    np.testing.assert_allclose(cosines(loaded("py:exported:Onnx"), rows), expected, atol=1e-5)
