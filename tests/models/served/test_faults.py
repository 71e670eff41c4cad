"""A fault is tried again, fails one example or stops the run. It is never an answer."""

import time
import traceback
from email.utils import formatdate

import pytest

from pytest_vlmcomp.errors import ExampleError, UsageError, VlmcompError
from pytest_vlmcomp.examples.picture import BLANK
from pytest_vlmcomp.models.served.model import ServedModel
from pytest_vlmcomp.models.spec import ModelSpec
from pytest_vlmcomp.prompting.prompt import Prompt, Reply
from tests.support.scripted_server import DROP, HANG, Response, always_a, completion, failure

AB = ("A", "B")
PROMPTS = [Prompt((), (BLANK, f"question {number:02}")) for number in range(20)]
KEY = "sk-not-a-real-key-0123"
PASSING = {
    "429": failure(429),
    "500": failure(500),
    "502": Response(b"<html>Bad Gateway</html>", 502),
    "crowded": failure(500, "Context size has been exceeded."),
    "dropped": DROP,
    "null content": completion(None, {"B": -0.1}),
    "error in a 200": Response({"error": {"message": "Overloaded"}}),
    "web page": Response(b"<html>Sign in</html>"),
    "no choices": Response({"choices": []}),
    "aborted": completion("B", {"B": -0.1}, finish_reason="abort"),
    "nan": completion("B", {"B": float("nan")}),
}
LASTING = {name: fault for name, fault in PASSING.items() if name != "429"} | {
    "400": failure(400, "Invalid image"),
    "refusal": completion(None, refusal="I cannot help."),
    "filtered": completion("B", {"B": -0.1}, finish_reason="content_filter"),
    "no log-probabilities": completion("B"),
}


@pytest.mark.parametrize("name", PASSING)
def test_a_passing_fault_changes_nothing(served, server, name):
    server.script = lambda request: PASSING[name] if request.number == 1 else always_a(request)
    ((a, b),) = served().answer_log_probs(PROMPTS[:1], AB)
    assert a > b
    assert len(server.requests) == 2


@pytest.mark.parametrize("name", LASTING)
def test_a_fault_of_one_prompt_fails_that_prompt_alone(served, server, name):
    server.script = lambda request: LASTING[name] if "02" in request.text else always_a(request)
    model = served()
    with pytest.raises(ExampleError):
        model.answer_log_probs(PROMPTS[:4], AB)
    sent = len(server.requests)
    assert all(a > b for a, b in model.answer_log_probs([*PROMPTS[:2], PROMPTS[3]], AB))
    with pytest.raises(ExampleError):
        model.answer_log_probs(PROMPTS[2:3], AB)
    assert len(server.requests) == sent <= 3 + 5 + 1


def test_a_rerun_sends_the_failed_prompt_again(served, server):
    server.script = lambda request: failure(500) if "01" in request.text else always_a(request)
    model = served()
    with pytest.raises(ExampleError):
        model.answer_log_probs(PROMPTS[:2], AB)
    server.script, sent = always_a, len(server.requests)
    assert all(a > b for a, b in model.answer_log_probs(PROMPTS[:2], AB))
    assert len(server.requests) == sent + 1


@pytest.mark.parametrize("name", PASSING)
def test_a_fault_of_every_request_stops_the_run(served, server, name):
    server.script = lambda request: PASSING[name]
    with pytest.raises(VlmcompError, match=r"the run stops|run later"):
        served().answer_log_probs(PROMPTS, AB)
    assert len(server.requests) <= (20 if name == "429" else 7)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (failure(401, "Incorrect key"), "refused access.*Set OPENAI_API_KEY"),
        (failure(404, "The model `vlm` does not exist."), "does not know the model"),
        (Response({"detail": "Server is pinned to 'x'"}, 400), "does not know the model"),
        (completion("A"), "no log-probabilities.*--vlm-scorer generate"),
        (failure(400, "logprobs is not supported"), "--vlm-scorer generate"),
        (failure(400, "At most 1 image(s) may be provided"), "max_images"),
        (failure(400, "request exceeds the available context size"), "Use fewer shots"),
        (failure(429, retry_after=3600), "Retry-After: '3600'"),
        (failure(503, retry_after=3600), "Retry-After: '3600'"),
    ],
)
def test_what_no_retry_can_cure_stops_at_the_first_request(served, server, fault, message):
    server.script = lambda request: fault
    model = served()
    for _ in range(2):
        with pytest.raises(VlmcompError, match=message):
            model.answer_log_probs(PROMPTS, AB)
    assert len(server.requests) == 1


def test_no_credit_is_not_waited_for(served, server):
    server.script = lambda request: failure(429, code="insufficient_quota")
    with pytest.raises(VlmcompError, match="no credit left"):
        served().generate(PROMPTS, 5)
    assert len(server.requests) == 5


def test_a_quota_of_a_minute_is_waited_out(server, monkeypatch):
    waited = []
    monkeypatch.setattr(time, "sleep", waited.append)
    server.script = lambda request: always_a(request) if sum(waited) > 61 else failure(429)
    spec = ModelSpec("openai:vlm", "vlm", "openai", "vlm", base_url=server.url)
    assert ServedModel(spec).generate(PROMPTS[:1], 5) == [Reply("A")]


def test_replies_from_before_an_outage_are_kept(served, server):
    server.script = lambda request: always_a(request) if request.number <= 3 else DROP
    model = served(concurrency=1)
    with pytest.raises(ExampleError, match="could not be reached"):
        model.answer_log_probs(PROMPTS[:10], AB)
    sent = len(server.requests)
    assert all(a > b for a, b in model.answer_log_probs(PROMPTS[:3], AB))
    with pytest.raises(VlmcompError, match="could not be reached"):
        model.answer_log_probs(PROMPTS[10:], AB)
    assert len(server.requests) == sent


def test_a_server_that_takes_no_pictures_stops_the_run(served, server):
    server.script = lambda request: failure(400, "Not a multimodal model")
    with pytest.raises(UsageError, match="Not a multimodal model"):
        served().generate(PROMPTS, 5)
    assert len(server.requests) == 2


@pytest.mark.parametrize("status", [429, 503])
def test_retry_after_is_respected(served, server, status):
    busy = failure(status, retry_after=0.3)
    server.script = lambda request: busy if request.number == 1 else always_a(request)
    served().generate(PROMPTS[:1], 5)
    first, second = server.requests
    assert second.arrived - first.answered >= 0.3


def test_retry_after_can_be_a_date(served, server):
    later = formatdate(time.time() + 3700, usegmt=True)
    server.script = lambda request: failure(429, retry_after=later)
    with pytest.raises(VlmcompError, match=later):
        served().generate(PROMPTS, 5)


def test_a_time_out_is_not_an_answer(served, server, monkeypatch):
    monkeypatch.setenv("VLMCOMP_REQUEST_TIMEOUT", "0.2")
    server.script = lambda request: HANG
    with pytest.raises(VlmcompError, match="VLMCOMP_REQUEST_TIMEOUT"):
        served().generate(PROMPTS, 5)
    assert len(server.requests) <= 7


def test_a_frozen_server_is_found_out_before_any_time_out(served, server, monkeypatch):
    monkeypatch.setenv("VLMCOMP_REQUEST_TIMEOUT", "6")
    server.script, server.lists_models = lambda request: HANG, False
    with pytest.raises(VlmcompError, match="is down"):
        served().generate(PROMPTS, 5)
    assert len(server.requests) <= 1


def test_a_slow_server_is_waited_for(served, server, monkeypatch):
    monkeypatch.setenv("VLMCOMP_REQUEST_TIMEOUT", "15")
    server.delay = 2.3
    assert len(served().generate(PROMPTS[:1], 5)) == len(server.requests) == 1


@pytest.mark.parametrize("status", [200, 400, 401, 404, 429, 500])
def test_an_echoed_key_is_hidden(served, server, monkeypatch, status):
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\n")
    server.script = lambda request: failure(status, f"Bad {request.headers['authorization']}")
    with pytest.raises(VlmcompError, match=r"Bad Bearer \[hidden\]") as raised:
        served().generate(PROMPTS, 5)
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert KEY not in "".join(traceback.format_exception(raised.value))


def test_credentials_in_the_address_are_sent_and_not_shown(served, server):
    server.script = lambda request: failure(401, f"{request.path} {request.headers}")
    url = server.url.replace("//", "//me:pass%2Fword@") + "/?token=query-secret"
    with pytest.raises(UsageError) as raised:
        served(base_url=url).generate(PROMPTS, 5)
    (request,) = server.requests
    assert request.path == "/v1/chat/completions?token=query-secret"
    assert request.headers["authorization"] == "Basic bWU6cGFzcy93b3Jk"
    assert not any(text in str(raised.value) for text in ("pass%", "query-secret", "bWU6"))


@pytest.mark.parametrize(
    ("url", "message"),
    [(None, "No server is named"), ("127.0.0.1/v1", "must look like"), ("http://", "must look")],
)
def test_a_bad_address_is_refused(served, url, message):
    with pytest.raises(UsageError, match=message):
        served(base_url=url)


@pytest.mark.parametrize("text", ["soon", "0", "nan"])
def test_a_bad_time_out_is_refused(served, monkeypatch, text):
    monkeypatch.setenv("VLMCOMP_REQUEST_TIMEOUT", text)
    with pytest.raises(UsageError, match="VLMCOMP_REQUEST_TIMEOUT must be seconds"):
        served()
