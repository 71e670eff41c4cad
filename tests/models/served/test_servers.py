"""Each documented server's own ways, on loopback: its replies, its reasoning and its prompts."""

import json
import random

import pytest

from pytest_vlmcomp.errors import ExampleError, UsageError
from pytest_vlmcomp.examples.picture import BLANK
from pytest_vlmcomp.prompting.prompt import Prompt, Reply
from tests.support.scripted_server import Response, always_a, completion, failure, names_the_colour

AB = ("A", "B")
ONE = [Prompt((), (BLANK, "Which?"))]


def token(text, logprob, **more):
    return {"token": text, "logprob": logprob, "bytes": list(text.encode())} | more


LISTED = [token("A", -0.05), token("B", -3.2), token("The", -11.67)]
WITH_IDS = [each | {"id": number} for number, each in enumerate(LISTED)]
SHAPES = {
    # The first token, and what the message has beside its content.
    "openai": (token("A", -0.05, top_logprobs=LISTED), {"refusal": None, "annotations": []}),
    "llama.cpp": (token("A", -0.05, id=0, top_logprobs=WITH_IDS), {}),
    "ollama": (token("A", -0.05, top_logprobs=LISTED), {}),
    "sglang": (token("A", -0.05, top_logprobs=LISTED), {"reasoning_content": None}),
    "vllm": (token("A", -0.05, top_logprobs=[*LISTED, token("C", -9999.0)]), {"reasoning": None}),
    "lmdeploy": (
        token("\u2581A", -0.05, top_logprobs=[token("\u2581B", -3.2), token("\u2581The", -11.67)]),
        {"reasoning_content": None, "tool_calls": None},
    ),
}


@pytest.mark.parametrize("name", SHAPES)
def test_log_probabilities_are_read_as_the_server_gave_them(served, server, name):
    first, more = SHAPES[name]
    message = {"role": "assistant", "content": "A"} | more
    choice = {"message": message, "logprobs": {"content": [first]}, "finish_reason": "length"}
    server.script = lambda request: Response({"choices": [choice]})
    assert served().answer_log_probs(ONE, AB) == [[-0.05, -3.2]]


def test_lmdeploy_without_its_flag_has_the_flag_named(served, server):
    said = (
        "Logprobs or top_logprobs requested but not enabled logprobs_mode in engine configuration."
    )
    server.script = lambda request: Response({"message": said, "code": 400, "object": "error"}, 400)
    with pytest.raises(UsageError, match=r"logprobs_mode.*Turn them on in the server"):
        served().answer_log_probs(ONE, AB)


def test_a_template_that_opens_the_reasoning_is_told_not_to(served, server):
    def script(request):
        if request.body.get("chat_template_kwargs", {}).get("enable_thinking", True):
            return completion("Thinking", {"Thinking": -0.001, "B": -9.0, "A": -12.0}, "length")
        return always_a(request)

    server.script = script
    ((a, b),) = served().answer_log_probs(ONE, AB)
    assert a > b


def test_ollama_stops_reasoning_at_no_effort(served, server):
    thought = completion("", finish_reason="length", reasoning="Okay")
    server.script = lambda r: always_a(r) if r.body.get("reasoning_effort") == "none" else thought
    assert served().generate(ONE, 35) == [Reply("A")]


@pytest.mark.parametrize(
    "thought",
    [
        completion(None, {"Okay": -0.1, "A": -9.0}, "length", reasoning_content="Okay"),
        completion("<think>", {"<think>": -0.1, "A": -9.0}, "length"),
        completion("", {"<think>": -0.1, "A": -9.0}, "length"),
    ],
    ids=["parsed", "in the content", "a special token"],
)
def test_reasoning_that_stays_on_is_refused(served, server, thought):
    server.script = lambda request: thought
    with pytest.raises(UsageError, match="reasons before it answers"):
        served().answer_log_probs(ONE, AB)


def test_reasoning_is_not_turned_off_halfway(served, server):
    thought = completion("B", reasoning="Okay")
    server.script = lambda request: thought if request.number == 2 else always_a(request)
    model = served()
    model.generate(ONE, 35)
    with pytest.raises(UsageError, match="reasons before it answers"):
        model.generate(ONE, 36)


def hosted_reasoner(request):
    """Needs 300 tokens to reason in."""
    body = request.body
    if "chat_template_kwargs" in body:
        return failure(400, "Unknown parameter: 'chat_template_kwargs'.")
    if "max_tokens" in body:
        return failure(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
    if body.get("temperature", 1) != 1:
        return failure(400, "Unsupported value: 'temperature' does not support 0 with this model.")
    if body.get("reasoning_effort") == "none":
        return failure(400, "Unsupported value: 'reasoning_effort' does not support 'none'.")
    spent = min(body.get("max_completion_tokens", 300), 300)
    reply = completion("B") if spent == 300 else completion("", finish_reason="length")
    reply.body["usage"]["completion_tokens_details"] = {"reasoning_tokens": spent}
    return reply


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({}, "{temperature: null}"),
        ({"temperature": None}, "{max_completion_tokens: 4000}"),
        ({"temperature": None, "max_completion_tokens": 100}, "spent its tokens on reasoning"),
    ],
)
def test_a_hosted_reasoning_model_has_each_fix_named(served, server, options, fix):
    server.script = hosted_reasoner
    with pytest.raises(UsageError, match=fix):
        served(load_options=options).generate(ONE, 35)


@pytest.mark.parametrize("limit", [4000, None])
@pytest.mark.parametrize("temperature", [1, None])
def test_temperature_and_token_limit_can_be_set_or_left_out(served, server, temperature, limit):
    server.script = hosted_reasoner
    options = {"temperature": temperature, "max_completion_tokens": limit}
    model = served(load_options=options)
    assert model.generate([Prompt(("one", BLANK), (BLANK, "Which?"))], 35) == [Reply("B")]
    sent = {name: value for name, value in server.requests[-1].body.items() if name in options}
    assert sent == {name: value for name, value in options.items() if value}


def test_one_reply_that_reasons_too_long_fails_alone(served, server):
    cut = completion("<think>The answer is A. Or", finish_reason="length")
    server.script = lambda request: cut if request.number == 1 else completion("B")
    with pytest.raises(ExampleError, match="spent its tokens on reasoning"):
        served(load_options={"max_tokens": 900}).generate(ONE, 35)


def gemini(request):
    """Its reasoning uses up the token limit, and shows only in `total_tokens`."""
    if "chat_template_kwargs" in request.body:
        said = 'Invalid JSON payload received. Unknown name "chat_template_kwargs".'
        return Response([{"error": {"code": 400, "message": said}}], 400)
    if request.body.get("reasoning_effort") == "none":
        return completion("B")
    reply = completion("", finish_reason="length")
    reply.body["usage"] = {"prompt_tokens": 270, "completion_tokens": 0, "total_tokens": 304}
    return reply


def test_reasoning_that_shows_only_in_the_total_is_turned_off(served, server):
    server.script = gemini
    assert served().generate(ONE, 35) == [Reply("B")]


def test_a_model_that_must_reason_has_the_fix_named(served, server):
    said = "Budget 0 is invalid. This model only works in thinking mode."
    refusal = Response([{"error": {"code": 400, "message": said}}], 400)
    server.script = lambda r: refusal if "reasoning_effort" in r.body else gemini(r)
    with pytest.raises(UsageError, match=r"HTTP 400: Budget 0.*max_completion_tokens: 4000"):
        served().generate(ONE, 35)


@pytest.mark.parametrize(
    "said",
    [
        "Invalid value for 'top_logprobs': must be less than or equal to 5.",
        "Invalid 'top_logprobs': 20. Expected an integer in range [0, 5]",
        "Requested sample logprobs of 20, which is greater than max allowed: 5",
    ],
)
def test_a_cap_on_log_probabilities_is_met(served, server, said):
    server.script = lambda r: failure(400, said) if r.body["top_logprobs"] > 5 else always_a(r)
    ((a, b),) = served().answer_log_probs(ONE, AB)
    assert a > b
    assert [request.body["top_logprobs"] for request in server.requests] == [20, 5]


def through_openrouter(said):
    metadata = {"raw": json.dumps({"error": {"message": said}}), "provider_name": "Azure"}
    error = {"message": "Provider returned error", "code": 400, "metadata": metadata}
    return Response({"error": error}, 400)


def test_the_providers_own_error_is_shown(served, server):
    server.script = lambda request: through_openrouter("The image is too small.")
    with pytest.raises(UsageError, match="Provider returned error: The image is too small"):
        served().generate(ONE, 35)


def test_a_minimum_of_output_tokens_is_met(served, server):
    said = "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16."

    def at_least_16(script):
        return lambda r: through_openrouter(said) if r.body["max_tokens"] < 16 else script(r)

    server.script, server.probe_script = at_least_16(always_a), at_least_16(names_the_colour)
    scoring, generating = served(), served()
    ((a, b),) = scoring.answer_log_probs(ONE, AB)
    assert a > b
    assert generating.generate(ONE, 35) == [Reply("A")]
    assert scoring.notes == generating.notes == []


def blind(noise):
    jitter = random.Random(0)
    top = {"White": -1.0, "Red": -2.0, "Blue": -3.0}
    return lambda r: completion("White", {k: v - jitter.uniform(0, noise) for k, v in top.items()})


@pytest.mark.parametrize(
    "script",
    [blind(0), blind(0.3), lambda request: completion("I see no image.")],
    ids=["exact", "noisy", "no log-probabilities"],
)
def test_a_server_that_ignores_images_is_refused(served, server, script):
    server.probe_script = script
    for _ in range(5):
        with pytest.raises(UsageError, match=r"ignores images.*--mmproj"):
            served().generate(ONE, 35)


def colour_in_other_words_each_time(request):
    colour = names_the_colour(request).body["choices"][0]["message"]["content"]
    return completion(f"At {request.arrived} it is {colour}.")


def letters_only(request):
    is_blue = request.images[0].getpixel((192, 192))[2] > 128
    return completion("B" if is_blue and "A or B" in request.text else "A")


@pytest.mark.parametrize(
    "script", [names_the_colour, colour_in_other_words_each_time, letters_only]
)
def test_a_server_that_sees_images_is_probed_once(served, server, script):
    server.probe_script = script
    model = served()
    model.generate(ONE, 35)
    asked = len(server.probes)
    model.generate(ONE, 36)
    assert (model.notes, len(server.probes)) == ([], asked)
    assert 4 <= asked <= 10


def reading(arrange=list, noise=0.0, log_probs=True, counts=True):
    """A server whose model sees `arrange(parts)`. An image is 50 tokens, and a word is one."""
    jitter = random.Random(0)

    def script(request):
        seen = arrange([part.get("text") for part in request.parts])
        logits = random.Random(repr(seen))
        top = {word: -logits.uniform(1, 9) + jitter.uniform(0, noise) for word in "ABCDEFGH"}
        tokens = sum(len(part.split()) if part else 50 for part in seen) if counts else 0
        has_top = log_probs and request.body.get("logprobs")
        return completion("A", top if has_top else None, prompt_tokens=tokens)

    return script


def images_first(parts):
    return sorted(parts, key=bool)


def shots(count, question="Which?"):
    return Prompt(("Some examples.", *(BLANK, "A dog.") * count), (BLANK, question))


@pytest.mark.parametrize("noise", [0, 0.02])
def test_a_faithful_server_passes_for_a_few_requests(served, server, noise):
    server.script = reading(noise=noise)
    model = served()
    model.answer_log_probs([shots(5, f"Which {number:02}?") for number in range(30)], AB)
    assert (model.notes, len(server.requests)) == ([], 30 + 6)


def test_images_moved_to_the_front_are_refused_only_with_demonstrations(served, server):
    server.script = reading(images_first)
    model = served()
    assert model.generate(ONE, 35) == [Reply("A")]
    with pytest.raises(UsageError, match=r"moves a prompt's images.*--interleave-mm-strings"):
        model.generate([shots(2)], 35)


def test_noise_never_lets_moved_images_pass_in_silence(served, server):
    server.script = reading(images_first, noise=0.2)
    for model in (served() for _ in range(8)):
        try:
            model.answer_log_probs([shots(1)], AB)
        except UsageError as error:
            model.notes.append(str(error))
        assert "image" in model.notes[0]


@pytest.mark.parametrize(
    "arrange",
    [
        lambda parts: parts[-8:],
        lambda parts: parts[-4:],
        lambda parts: parts[:1] + parts[1:][-6:],
    ],
    ids=["the heading", "demonstrations", "all but the heading"],
)
def test_dropping_the_front_is_refused(served, server, arrange):
    server.script = reading(arrange)
    with pytest.raises(UsageError, match=r"drops demonstrations.*OLLAMA_CONTEXT_LENGTH"):
        served().answer_log_probs([shots(3)], AB)


def test_a_later_prompt_that_is_cut_is_refused(served, server):
    server.script = reading(lambda parts: parts[1:] if len(str(parts)) > 90 else parts)
    model = served()
    model.answer_log_probs([shots(3)], AB)
    with pytest.raises(UsageError, match="drops demonstrations"):
        model.answer_log_probs([shots(3, "Which of them is the better?")], AB)


@pytest.mark.parametrize(
    ("script", "unchecked"),
    [
        (reading(log_probs=False), ["beside its text"]),
        (reading(counts=False), ["every demonstration"]),
        (always_a, ["beside its text", "every demonstration"]),
    ],
)
def test_what_could_not_be_checked_is_noted(served, server, script, unchecked):
    server.script = script
    model = served()
    assert model.generate([shots(2), shots(3)], 35) == [Reply("A")] * 2
    assert all(claim in note for claim, note in zip(unchecked, model.notes, strict=True))
