"""What is sent, and in which order."""

import base64
import random
import threading
from collections import defaultdict

import pytest
from openai.types.chat import ChatCompletion
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from PIL import Image

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.picture import BLANK, Picture, PictureError
from pytest_vlmcomp.prompting.prompt import Prompt, Reply
from tests.support.client_types import as_typed
from tests.support.scripted_server import always_a, completion, failure

AB = ("A", "B")
ONE = [Prompt((), (BLANK, "Which?"))]


def coloured(folder, number):
    path = folder / f"{number}.png"
    Image.new("RGB", (4, 4), (number, 0, 0)).save(path)
    return Picture(path.name, str(path))


def test_requests_and_scripted_replies_fit_the_clients_types(served, server):
    model = served()
    model.answer_log_probs(ONE, AB)
    model.generate(ONE, 35)
    scoring, generating = (request.body for request in server.requests)
    assert scoring.items() >= {"max_tokens": 1, "logprobs": True, "top_logprobs": 20}.items()
    for body in (scoring, generating):
        assert body.pop("chat_template_kwargs") == {"enable_thinking": False}
    assert generating.keys() == {"model", "messages", "temperature", "max_tokens"}
    assert (generating["temperature"], generating["max_tokens"]) == (0, 35)
    for request in server.requests:
        assert request.path == "/v1/chat/completions"
        assert as_typed(request.body, CompletionCreateParamsNonStreaming) == request.body
        ChatCompletion.model_validate(always_a(request).body, strict=True)


def test_demonstrations_are_interleaved_in_one_turn(served, server, tmp_path):
    first, second, query = (coloured(tmp_path, number) for number in (1, 2, 3))
    served().generate([Prompt(("", "one", first, "two", second), (query, "three"))], 5)
    request = server.requests[0]
    assert [message["role"] for message in request.body["messages"]] == ["user"]
    assert (request.text, len(request.parts)) == ("one<image>two<image><image>three", 6)
    assert [image.getpixel((0, 0))[0] for image in request.images] == [1, 2, 3]


def test_many_demonstrations_are_encoded_once(served, tmp_path, monkeypatch):
    *shown, query = (coloured(tmp_path, number) for number in range(200))
    opened, decode = [], Picture.open
    monkeypatch.setattr(Picture, "open", lambda self: opened.append(self) or decode(self))
    served().generate([Prompt(tuple(shown), (query, text)) for text in "abc"], 5)
    assert [opened.count(picture) for picture in shown] == [1] * len(shown)


def test_a_system_prompt_is_a_message_of_its_own(served, server):
    served().generate([Prompt((), (BLANK, "Which?"), system="Be brief.")], 5)
    (request,) = server.requests
    assert request.body["messages"][0] == {"role": "system", "content": "Be brief."}
    assert request.text == "<image>Which?"


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("RGB", "JPEG"), ("CMYK", "JPEG"), ("L", "JPEG"), ("RGBA", "PNG"), ("P", "PNG")],
)
def test_the_server_gets_a_local_models_pixels(served, server, tmp_path, mode, kind):
    ramp = Image.linear_gradient("L")
    bands = [ramp, ramp.rotate(90), ramp.rotate(180), ramp.rotate(270)]
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.merge("RGBA", bands).resize((40, 20)).convert(mode).save(tmp_path / "x", kind, exif=exif)
    pictures = [Picture("x", str(tmp_path / "x"), crop) for crop in (None, (2, 5, 12, 35))]
    served().generate([Prompt((), (*pictures, "?"))], 5)
    received = server.requests[0].images
    assert [(i.mode, i.size, i.info) for i in received] == [
        ("RGB", (20, 40), {}),
        ("RGB", (10, 30), {}),
    ]
    assert [i.tobytes() for i in received] == [picture.open().tobytes() for picture in pictures]


def sent_bytes(served, server, path):
    served().generate([Prompt((), (Picture(path.name, str(path)), "?"))], 5)
    header, _, encoded = server.requests[0].image_urls[0].partition(",")
    return header, base64.b64decode(encoded)


@pytest.mark.parametrize("kind", ["jpeg", "png"])
def test_a_file_that_needs_no_change_is_sent_as_it_is(served, server, tmp_path, kind):
    Image.radial_gradient("L").convert("RGB").save(path := tmp_path / "photo.jpg", kind)
    assert sent_bytes(served, server, path) == (f"data:image/{kind};base64", path.read_bytes())


def test_a_large_photo_that_must_be_turned_stays_under_five_megabytes(served, server, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    noise = Image.frombytes("RGB", (1600, 1200), random.Random(0).randbytes(1600 * 1200 * 3))
    noise.save(path := tmp_path / "photo.jpg", exif=exif)
    sent_bytes(served, server, path)
    assert server.requests[0].images[0].size == (1200, 1600)
    assert len(server.requests[0].image_urls[0]) < 5_000_000


def test_where_a_photo_was_taken_is_not_sent(served, server, tmp_path):
    exif = Image.Exif()
    exif[0x8825] = {1: "N", 2: (52.0, 22.0, 0.0)}
    Image.new("RGB", (4, 4)).save(path := tmp_path / "photo.jpg", exif=exif)
    sent_bytes(served, server, path)
    assert not server.requests[0].images[0].getexif()


def test_a_broken_picture_costs_no_second_request_for_the_others(served, server, tmp_path):
    model = served()
    with pytest.raises(PictureError):
        model.generate([Prompt((), (Picture("x", str(tmp_path / "x")), "?")), *ONE], 5)
    assert model.generate(ONE, 5) == [Reply("No")]
    assert len(server.requests) == 1


@pytest.mark.parametrize("concurrency", [1, 4, 16])
def test_concurrency_is_reached_and_not_passed(served, server, tmp_path, concurrency):
    together = threading.Barrier(concurrency, timeout=30)

    def script(request):
        if 1 < request.number <= 1 + concurrency:
            together.wait()
        return completion(f"{request.images[0].getpixel((0, 0))[0]} {request.text}")

    server.script = script
    asked = [(number, text) for text in "ab" for number in range(20)]
    prompts = [Prompt((), (coloured(tmp_path, number), text)) for number, text in asked]
    replies = served(concurrency=concurrency).generate(prompts, 5)
    assert [reply.text for reply in replies] == [f"{n} <image>{text}" for n, text in asked]
    assert (server.most_in_flight, len(server.requests)) == (concurrency, 40)


def test_a_prefix_is_answered_once_before_it_is_sent_again(served, server, tmp_path):
    server.delay = 0.01
    prefix = ("demonstration", BLANK)
    pictures = [coloured(tmp_path, number) for number in range(4)]
    served().generate([Prompt(prefix, (p, text)) for text in "abcde" for p in pictures], 5)
    by_prefix = defaultdict(list)
    for request in (each for each in server.requests if len(each.image_urls) == 2):
        by_prefix[request.image_urls[:1]].append(request)
        by_prefix[request.image_urls].append(request)
    assert sorted(map(len, by_prefix.values())) == [5, 5, 5, 5, 20]
    for first, *later in by_prefix.values():
        assert first.answered <= min(request.arrived for request in later)


def test_one_at_a_time_a_pictures_prompts_follow_each_other(served, server, tmp_path):
    pictures = [coloured(tmp_path, number) for number in range(3)]
    served(concurrency=1).generate([Prompt((), (p, text)) for text in "abc" for p in pictures], 5)
    order = [request.images[0].getpixel((0, 0))[0] for request in server.requests]
    assert [n for place, n in enumerate(order[1:]) if n != order[place]] == [1, 2]


def test_usage_is_counted_once(served, server):
    server.script = lambda request: failure(503) if request.number == 1 else always_a(request)
    model = served()
    model.generate(ONE, 5)
    counts = {"requests": 2 + 4, "retries": 1, "prompt_tokens": 500, "completion_tokens": 5}
    assert (model.take_usage(), model.take_usage()) == (counts, {})


def test_load_options_join_the_request(served, server):
    template = {"chat_template_kwargs": {"thinking": False}}
    model = served(load_options=template | {"top_logprobs": 5})
    model.answer_log_probs(ONE, AB)
    model.generate(ONE, 5)
    assert [request.body.get("top_logprobs") for request in server.requests] == [5, None]
    assert all(request.body.items() >= template.items() for request in server.requests)
    with pytest.raises(UsageError, match="cannot set 'stream'"):
        served(load_options={"stream": True})


def test_raw_prompts_are_refused_since_the_server_would_wrap_them(served):
    with pytest.raises(UsageError, match="cannot have raw_paper_prompts"):
        served(raw_paper_prompts=True)


def test_the_newer_name_of_the_token_limit_is_learnt(served, server):
    renamed = failure(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
    server.script = lambda request: renamed if "max_tokens" in request.body else completion("A")
    model = served()
    assert model.generate(ONE, 5) == model.generate(ONE, 6) == [Reply("A")]
    assert [request.body.get("max_completion_tokens") for request in server.requests] == [
        None,
        5,
        6,
    ]


def test_a_reply_gets_the_room_that_the_prompt_leaves(served, server):
    full = failure(400, "This model's maximum context length is 4096 tokens.")
    cut = completion("The", finish_reason="length")
    server.script = lambda request: full if "max_tokens" in request.body else cut
    assert served().generate(ONE, 500) == [Reply("The", finished=False)]
