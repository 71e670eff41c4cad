"""`pytest evals/` against the scripted server. The project has 84 rows, so 168 prompts."""

import json

import pytest

from pytest_vlmcomp.scoring.cache import CHECKS
from tests.support.project import output
from tests.support.scripted_server import (
    always_a,
    completion,
    failure,
    healthy,
    quick_retries,
    scripted_server,
)

MODEL = "openai:vlm"
KEY = "sk-not-a-real-key-0123"


@pytest.fixture
def run(project, server, monkeypatch):
    quick_retries(monkeypatch)

    def run(*args, model=MODEL, **options):
        return project.run(f"--vlm-base-url={server.url}", *args, model=model, **options)

    return run


def summary(project):
    return json.loads((project.path / "out" / "summary.json").read_text())


@pytest.mark.parametrize("scorer", ["choice", "generate"])
def test_always_answering_a_scores_nothing(project, server, run, scorer):
    server.script = always_a
    project.write("baselines/openai-vlm/0-shot.yaml", "thresholds: {sugarcrepe/all: 50}")
    assert run(f"--vlm-scorer={scorer}").ret == 1
    assert project.metrics()["sugarcrepe/all"]["n"] == 84
    assert {metric["accuracy"] for metric in project.metrics().values()} == {0}


def test_failing_every_tenth_request_once_changes_nothing(project, server, run):
    result = run("--vlm-update-baseline", out="healthy")
    result.stdout.fnmatch_lines(["*, 172 requests, 17,200 prompt tokens, 172*"])
    failed = set()

    def flaky(request):
        prompt = (request.text, request.image_urls)
        if request.number % 10 or prompt in failed:
            return healthy(request)
        failed.add(prompt)
        return failure(429 if request.number % 20 else 503)

    server.script = flaky
    assert run("--vlm-strict").ret == 0
    assert project.scores() == project.scores("healthy")
    assert project.metrics()["sugarcrepe/all"]["accuracy"] == 75
    assert summary(project)["runs"][0]["usage"]["retries"] == len(failed) >= 15


def test_a_server_that_goes_down_stops_the_run_and_the_next_resumes(project, server, run):
    project.write("evals/models.yaml", "vlm: {model: 'openai:vlm', revision: v1, concurrency: 1}")
    server.script = lambda request: healthy(request) if request.number <= 41 else failure(502)
    result = run(model="vlm")
    assert result.ret == 1
    assert "HTTP 502" in summary(project)["stopped"]
    saved = {row: scores for row, scores in project.scores().items() if scores}
    assert len(saved) == 20

    server.script = healthy
    server.requests.clear()
    assert run(model="vlm").ret == 0
    assert len(server.requests) == 2 * (84 - len(saved) + CHECKS)
    assert project.scores().items() > saved.items()


def test_cached_scores_do_not_hide_a_model_that_changed_or_a_stopped_server(project, server, run):
    project.write("evals/models.yaml", "vlm: {model: 'openai:vlm', revision: v1}")
    assert run("--vlm-limit=4", model="vlm").ret == 0
    server.script = always_a
    run("--vlm-limit=4", model="vlm")
    assert project.metrics()["sugarcrepe/all"]["accuracy"] == 0
    server.script = lambda request: failure(502)
    assert run("--vlm-limit=4", model="vlm").ret == 1


def test_nothing_is_cached_without_a_revision_or_across_revisions(project, server, run):
    def requests(revision):
        project.write("evals/models.yaml", f"vlm: {{model: 'openai:vlm', {revision}}}")
        server.requests.clear()
        assert run("--vlm-limit=1", model="vlm").ret == 0
        return len(server.requests)

    assert list(map(requests, ["", "", "revision: v1", "revision: v2"])) == [14] * 4


def test_the_option_beats_the_preset_which_beats_the_environment(project, server, run):
    with scripted_server() as of_preset, scripted_server() as of_environment:
        project.setenv("OPENAI_BASE_URL", of_environment.url)
        project.write("evals/models.yaml", f"vlm: {{model: {MODEL}, base_url: '{of_preset.url}'}}")

        def asked(result):
            assert result.ret == 0
            return [len(each.requests) for each in (server, of_preset, of_environment)]

        assert asked(run("--vlm-limit=1", model="vlm")) == [14, 0, 0]
        assert asked(project.run("--vlm-limit=1", model="vlm")) == [14, 14, 0]
        assert asked(project.run("--vlm-limit=1", model=MODEL)) == [14, 14, 14]


def test_no_log_probabilities_is_one_message_after_one_request(server, run):
    server.script = lambda request: completion("A")
    result = run()
    assert (result.ret, len(server.requests)) == (4, 1)
    assert output(result).count("--vlm-scorer generate") == 1


def test_a_server_that_ignores_images_gets_no_record(project, server, run):
    server.probe_script = always_a
    result = run("--vlm-update-baseline")
    assert (result.ret, output(result).count("ignores images")) == (4, 1)
    assert not list(project.path.glob("baselines/**/*.*"))


def test_a_refused_key_is_one_message(project, server, run, workers):
    project.setenv("OPENAI_API_KEY", KEY)
    server.script = lambda request: failure(401, f"Incorrect key: {KEY}")
    result = run(*workers)
    assert result.ret == 4
    assert output(result).count("refused access") == 1
    assert len(server.requests) <= (2 if workers else 1)
    assert KEY not in output(result)


def test_errors_fail_items_unreadable_rows_count_and_the_key_is_nowhere(project, server, run):
    def script(request):
        if "swap_att 1." in request.text:
            return failure(400, f"Bad request from {request.headers['authorization']}")
        if "swap_obj 1." in request.text:
            return completion("The", {"The": -0.1, "It": -3.0})
        return healthy(request)

    project.setenv("OPENAI_API_KEY", KEY)
    server.script = script
    logging = ("--log-level=DEBUG", "--log-file=debug.log", "-o", "junit_logging=all")
    result = run("-v", "--showlocals", *logging)
    assert result.ret == 1
    rows = {row["subset"]: row for row in project.results() if row["id"] == "1"}
    assert rows["swap_att"]["scores"] is None
    assert (rows["swap_obj"]["scores"], rows["swap_obj"]["correct"]) == ([[0, 0]], False)
    assert "unreadable" in output(result)
    assert "Bad request from Bearer [hidden]" in output(result)
    assert KEY not in output(result)
    files = [path for path in project.path.rglob("*") if path.is_file()]
    assert [path for path in files if KEY.encode() in path.read_bytes()] == []


def test_the_yes_scorer_with_demonstrations(project, server, run):
    result = run("--vlm-scorer=yes", "--shots=2", "--vlm-demos=drawn")
    assert result.ret == 0
    assert "Could not check that the server keeps every demonstration" in output(result)
    assert project.metrics()["sugarcrepe/all"]["accuracy"] == 75
    assert [len(request.image_urls) for request in server.requests].count(3) == 168


def test_cogvlm_leaves_out_modes_past_its_image_limit(project, server, run):
    result = run("--shots=0,1", "--vlm-demos=drawn", "--vlm-limit=1", model="cogvlm")
    assert result.ret == 0
    assert "cogvlm takes at most 1 image" in output(result)
    assert {(r.body["model"], len(r.image_urls)) for r in server.requests} == {("cogvlm", 1)}
