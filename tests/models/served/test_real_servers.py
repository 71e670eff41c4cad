"""A few SugarCrepe rows through real servers. `.ci/install-servers` installs them."""

import base64
import csv
import json
import shutil
from pathlib import Path

import pytest
from openai import OpenAI

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.picture import BLANK
from pytest_vlmcomp.models.served import model as served
from pytest_vlmcomp.models.spec import ModelSpec
from pytest_vlmcomp.prompting.prompt import Prompt
from tests.support.project import output
from tests.support.real_servers import llama_server, transformers_server

pytestmark = [pytest.mark.server, pytest.mark.real_data]

SUBSET = "--vlm-benchmark=sugarcrepe/add_att"
METRIC = "sugarcrepe/add_att"


@pytest.fixture
def use_rows(project, shared):
    """Makes these rows of add_att the project's data, and returns their reference scores."""
    source, target = shared / "data" / "sugarcrepe", project.path / "data" / "sugarcrepe"
    rows = json.loads((source / "add_att.json").read_text())
    with (shared / "reference" / "smolvlm.csv").open() as file:
        reference = {row["id"]: row for row in csv.DictReader(file) if row["subset"] == "add_att"}
    project.setenv("VLMCOMP_REQUEST_TIMEOUT", "1800")

    def use(*ids, swapped=False):
        chosen = {id_: dict(rows[id_]) for id_ in ids}
        for row in chosen.values():
            shutil.copy(source / "val2017" / row["filename"], target / "val2017")
            if swapped:
                row["caption"], row["negative_caption"] = row["negative_caption"], row["caption"]
        (target / "add_att.json").write_text(json.dumps(chosen))
        return {id_: reference[id_] for id_ in ids}

    return use


def log_p_yes(url, photo, caption):
    """Asked with the official client alone."""
    encoded = base64.b64encode(Path(photo).read_bytes()).decode()
    image = {"url": f"data:image/jpeg;base64,{encoded}"}
    question = f'Does this figure show "{caption}"? Please answer yes or no.'
    content = [{"type": "image_url", "image_url": image}, {"type": "text", "text": question}]
    reply = OpenAI(base_url=url, api_key="none").chat.completions.create(
        model="smolvlm",
        messages=[{"role": "user", "content": content}],
        max_tokens=1,
        logprobs=True,
        top_logprobs=20,
    )
    top = reply.choices[0].logprobs.content[0].top_logprobs
    return next(candidate.logprob for candidate in top if candidate.token == " Yes")


def probed(url, name="smolvlm", pictures=(BLANK,)):
    """The notes after one prompt with a demonstration."""
    model = served.ServedModel(ModelSpec(f"openai:{name}", "vlm", "openai", name, base_url=url))
    model.generate([Prompt(("Examples.", *pictures, "Grey."), (*pictures, "Which colour?"))], 2)
    return model.notes


def test_llama_server_scores_and_gates(project, use_rows, tmp_path):
    """One test, because the server takes seconds for each picture that it has not seen."""
    use_rows("6")
    project.write("baselines/cogvlm/0-shot.yaml", f"thresholds: {{{METRIC}: 100}}")
    with llama_server(tmp_path) as url:

        def run(*args):
            return project.run(SUBSET, f"--vlm-base-url={url}", *args, model="cogvlm")

        assert run("--vlm-scorer=yes", "--vlm-strict").ret == 0
        assert project.verdicts() == {METRIC: "passed"}
        # llama.cpp tiles the picture in its own way, so the local model's scores do not apply.
        (row,) = project.results()
        expected = [log_p_yes(url, row["images"][0]["location"], text) for text in row["captions"]]
        assert row["scores"] == [pytest.approx(expected, abs=0.02)]

        use_rows("6", swapped=True)
        assert run("--vlm-scorer=yes").ret == 1
        assert project.verdicts() == {METRIC: "failure"}

        use_rows("6", "205")
        recorded = ("--vlm-baseline=recorded", "--shots=0,5")
        result = run(*recorded, "--vlm-update-baseline")
        assert result.ret == 0
        usage = "0 of 2 scores came from the cache. Scoring: * s, 8 requests, * prompt tokens*"
        result.stdout.fnmatch_lines(["*no 5-shot mode*", usage])
        assert all(row["scores"][0][1] != 0 for row in project.results())
        assert run(*recorded, "--vlm-strict").ret == 0
        assert project.verdicts() == {METRIC: "passed"}

        assert probed(url) == []


def test_a_real_model_with_its_images_moved_to_the_front_is_refused(tmp_path, monkeypatch):
    in_order = served._content
    monkeypatch.setattr(
        served, "_content", lambda *args: sorted(in_order(*args), key=lambda p: p["type"])
    )
    with llama_server(tmp_path) as url, pytest.raises(UsageError, match="moves a prompt's images"):
        probed(url, pictures=())


def test_transformers_serve_generates_and_gates(project, use_rows, tmp_path):
    reference = use_rows("6", "205")
    model = f"openai:{tmp_path / 'smolvlm'}"
    project.write("baselines/served/0-shot.yaml", f"thresholds: {{{METRIC}: 50}}")
    with transformers_server(tmp_path) as url:

        def run(*args, model=model):
            options = (SUBSET, f"--vlm-base-url={url}", "--vlm-baseline=served")
            return project.run(*options, *args, model=model)

        unknown = run(model="openai:other")
        assert (unknown.ret, output(unknown).count("does not know the model")) == (4, 1)
        choice = run()
        assert (choice.ret, output(choice).count("--vlm-scorer generate")) == (4, 1)

        # The local model says B to these rows in both orders, and so must the served one.
        assert run("--vlm-scorer=generate").ret == 1
        assert project.verdicts() == {METRIC: "failure"}
        for row in project.results():
            scores = {
                key: float(value) for key, value in reference[row["id"]].items() if "_" in key
            }
            likeliest = [
                "A" if scores[f"a_true_{place}"] > scores[f"b_true_{place}"] else "B"
                for place in ("first", "second")
            ]
            assert [reply.strip()[0] for reply in row["details"]["replies"]] == likeliest

        (note,) = probed(url, str(tmp_path / "smolvlm"))
        assert "no usable log-probabilities" in note
