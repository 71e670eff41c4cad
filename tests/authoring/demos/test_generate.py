"""`vlmcomp demos generate` against the scripted server."""

import base64
import io
import re
import zlib

import pytest
import yaml
from openai.types import ImagesResponse
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from openai.types.image_generate_params import ImageGenerateParamsNonStreaming
from PIL import Image

from pytest_vlmcomp.authoring.demos import painter
from pytest_vlmcomp.cli.main import main
from pytest_vlmcomp.prompting.demonstration_sets import load_demonstrations
from tests.support.client_types import as_typed
from tests.support.scripted_server import (
    Response,
    completion,
    failure,
    healthy,
    quick_retries,
    scripted_server,
)

KEY = "sk-not-a-real-key-0123"
OBJECTS = "--objects=cat, sofa, lamp, red book"
CAPTION = "A cat on a sofa by a lamp and a red book."


def step(request):
    if request.body is None:
        return "download"
    if "prompt" in request.body:
        return "picture"
    return "counter" if "counter caption" in request.text else "caption"


def colour_of(caption):
    return tuple(zlib.crc32(caption.encode()).to_bytes(4)[:3])


def png(colour):
    buffer = io.BytesIO()
    Image.new("RGB", (8, 8), colour).save(buffer, "PNG")
    return buffer.getvalue()


def pictured(**image):
    return Response({"created": 0, "data": [image]})


def inline(request):
    if step(request) == "caption":
        objects = re.search(r"objects: (.*)\. Can", request.text)[1].split(", ")
        return completion('"A {} on a {} by a {} and a {}."'.format(*objects))
    if step(request) == "counter":
        return completion(request.text.split("\u2018")[1][:-2].replace(" on ", " under "))
    return pictured(b64_json=base64.b64encode(png(colour_of(request.body["prompt"]))).decode())


def by_url(request):
    if step(request) == "download":
        return Response(png(tuple(bytes.fromhex(request.path[1:7]))))
    if step(request) == "picture":
        name = bytes(colour_of(request.body["prompt"])).hex()
        url = f"http://{request.headers['host']}/{name}?signature=signed"
        return pictured(url=url, revised_prompt="A photo.")
    return inline(request)


def but(broken_step, response, script=inline):
    return lambda request: response if step(request) == broken_step else script(request)


@pytest.fixture
def server(monkeypatch):
    quick_retries(monkeypatch)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.delenv("VLMCOMP_IMAGE_API_KEY", raising=False)
    with scripted_server(inline) as server:
        yield server


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "made"


@pytest.fixture
def generate(server, folder):
    """Returns the exit code, and the steps that the server was asked for."""

    def generate(*args):
        server.requests.clear()
        options = ["--chat-model=writer", "--image-model=painter", f"--base-url={server.url}"]
        given = {arg.partition("=")[0] for arg in args}
        options = [option for option in options if option.partition("=")[0] not in given]
        code = main(["demos", "generate", str(folder), *options, *args])
        return code, list(map(step, server.requests))

    return generate


def listing(folder):
    return yaml.safe_load((folder / "demos.yaml").read_bytes())


def loaded(folder):
    return load_demonstrations(str(folder), None).demonstrations


def test_a_generated_set_runs_with_five_shots(project, generate, folder):
    assert generate() == (0, ["caption", "counter", "picture"] * 5)
    with scripted_server(healthy) as served:
        options = ("--shots=5", f"--vlm-demos={folder}", f"--vlm-base-url={served.url}")
        result = project.run(*options, "--vlm-limit=1", model="openai:vlm")
    assert result.ret == 0
    assert {(row["shots"], row["demos"]) for row in project.results()} == {(5, "made")}
    assert project.metrics()["sugarcrepe/all"]["n"] == 7
    last = served.requests[-1]
    shown = {image.getpixel((0, 0)) for image in last.images[:-1]}
    assert shown == {colour_of(demo.caption) for demo in loaded(folder)}
    assert len(shown) == 5
    assert all(demo.negative_caption in last.text for demo in loaded(folder))


@pytest.mark.parametrize("script", [inline, by_url])
def test_the_papers_prompts_are_sent_and_recorded(server, generate, folder, script):
    server.script = script
    assert generate(OBJECTS, "--image-size=1024x1024")[0] == 0
    caption, counter, picture, *downloads = server.requests
    assert caption.text == (
        "Generate a caption for an image which is made of 4 objects: cat, sofa, lamp, red book. "
        "Can you combine them into a compositionally aware caption?"
    )
    assert counter.text == (
        "Generate counter caption to this one, with the same objects in a different "
        f"position/attribute: \u2018{CAPTION}\u2019."
    )
    assert picture.body == {"model": "painter", "prompt": CAPTION, "size": "1024x1024"}
    assert as_typed(picture.body, ImageGenerateParamsNonStreaming) == picture.body
    assert as_typed(caption.body, CompletionCreateParamsNonStreaming) == caption.body
    ImagesResponse.model_validate(script(picture).body, strict=True)
    assert not any("authorization" in request.headers for request in downloads)

    (demo,) = loaded(folder)
    assert (demo.caption, demo.negative_caption) == (CAPTION, CAPTION.replace(" on ", " under "))
    assert demo.image.open().getpixel((0, 0)) == colour_of(CAPTION)
    models, (entry,) = listing(folder)["made_with"], listing(folder)["demonstrations"]
    assert (models["chat_model"], models["image_model"]) == ("writer", "painter")
    assert entry["made_with"]["caption_prompt"] == caption.text
    assert entry["made_with"]["negative_caption_prompt"] == counter.text
    written = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert KEY.encode() not in written
    assert b"signature" not in written


def test_a_data_url_is_inline(server, generate, folder):
    url = f"data:image/png;base64,{base64.b64encode(png((1, 2, 3))).decode()}"
    server.script = but("picture", pictured(url=url))
    assert generate(OBJECTS) == (0, ["caption", "counter", "picture"])
    assert loaded(folder)[0].image.open().getpixel((0, 0)) == (1, 2, 3)


def test_one_change_costs_only_the_counter_captions(server, generate, folder):
    generate("--count=3")
    changes = ("--change=swap", "--change=replace", "--change=add")
    assert generate("--count=3", *changes) == (0, ["counter"] * 3)
    verbs = [re.search(r"by (\w+)", request.text)[1] for request in server.requests]
    assert verbs == ["swapping", "replacing", "adding"]
    recorded = [entry["made_with"]["change"] for entry in listing(folder)["demonstrations"]]
    assert recorded == ["swap", "replace", "add"]


def test_nothing_is_paid_for_twice(server, generate, folder, capsys):
    server.script = lambda request: inline(request) if request.number <= 5 else failure(503)
    assert generate("--count=2")[0] == 1
    assert "again to resume" in capsys.readouterr().err
    server.script = inline
    assert generate("--count=2") == (0, ["picture"])
    before = listing(folder)
    assert generate("--count=2") == (0, [])
    assert listing(folder) == before
    assert generate("--count=3") == (0, ["caption", "counter", "picture"])
    assert generate("--count=3", "--image-model=other") == (0, ["picture"] * 3)
    assert generate("--count=1", "--seed=1") == (0, ["caption", "counter", "picture"])
    (folder / listing(folder)["demonstrations"][0]["image"]).unlink()
    assert generate("--count=1", "--seed=1") == (0, ["picture"])


@pytest.mark.parametrize(("busy", "expired"), [(503, 403), (429, 400)])
def test_a_failed_download_is_tried_again_and_an_expired_link_replaced(
    server, generate, busy, expired
):
    server.script = but("download", failure(busy), by_url)
    assert generate(OBJECTS) == (1, ["caption", "counter", "picture", "download"])
    assert generate(OBJECTS) == (1, ["download"])
    server.script = lambda request: failure(expired) if request.number == 1 else by_url(request)
    assert generate(OBJECTS) == (0, ["download", "picture", "download"])


@pytest.mark.parametrize(
    ("broken", "reply", "cause"),
    [
        ("caption", completion(None, refusal="No."), "refused"),
        ("caption", completion("I'm sorry, I can't do that."), "refused"),
        ("caption", completion(" "), "empty"),
        ("counter", completion(""), "empty"),
        ("counter", completion(CAPTION.upper()), "equals the true caption"),
    ],
)
def test_a_bad_caption_buys_no_picture(server, generate, folder, capsys, broken, reply, cause):
    server.script = but(broken, reply)
    code, steps = generate(OBJECTS)
    assert (code, steps.count(broken), "picture" in steps) == (1, 3, False)
    assert cause in capsys.readouterr().out
    assert not (folder / "demos.yaml").exists()


def test_the_rest_are_written_and_only_the_rejected_asked_again(server, generate, folder):
    server.script = lambda request: completion("") if request.number <= 4 else inline(request)
    assert generate("--count=3")[0] == 1
    assert len(loaded(folder)) == 2
    server.script = inline
    assert generate("--count=3") == (0, ["caption", "counter", "picture"])
    assert len(loaded(folder)) == 3


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (failure(400, "Rejected by the safety system"), "safety system"),
        (pictured(b64_json="abc"), "not valid base64"),
        (pictured(b64_json=base64.b64encode(png((0, 0, 0))[:45]).decode()), "damaged"),
        (pictured(url="picture.png"), "not a web address"),
        (pictured(), "other than an image"),
    ],
)
def test_a_bad_picture_is_not_written(server, generate, folder, capsys, reply, cause):
    server.script = but("picture", reply)
    assert generate(OBJECTS)[0] == 1
    assert cause in "".join(capsys.readouterr())
    assert [path.name for path in folder.iterdir()] == [".replies"]


def test_a_download_past_the_limit_is_refused(server, generate, capsys, monkeypatch):
    monkeypatch.setattr(painter, "MAX_BYTES", 10)
    server.script = by_url
    assert generate(OBJECTS)[0] == 1
    assert "larger than 10 bytes" in capsys.readouterr().out


@pytest.mark.parametrize("broken", ["caption", "picture"])
def test_a_wrong_option_stops_at_once(server, generate, capsys, broken):
    server.script = but(broken, failure(404, "No such model"))
    code, steps = generate()
    assert (code, steps.count(broken)) == (4, 1)
    assert "No such model" in capsys.readouterr().err


def test_each_server_gets_only_its_own_key(generate, monkeypatch):
    with scripted_server(inline) as other:
        assert generate("--count=1", f"--image-base-url={other.url}") == (0, ["caption", "counter"])
        monkeypatch.setenv("VLMCOMP_IMAGE_API_KEY", "image-key")
        generate("--count=2", f"--image-base-url={other.url}")
    keys = [request.headers["authorization"] for request in other.requests]
    assert keys == ["Bearer none", "Bearer image-key"]


def test_an_edited_set_is_not_overwritten(generate, folder, capsys):
    generate(OBJECTS)
    path = folder / "demos.yaml"
    path.write_text(path.read_text().replace("under", "behind"))
    assert generate("--count=2") == (4, [])
    assert "was edited" in capsys.readouterr().err
    assert "behind" in loaded(folder)[0].negative_caption


def test_an_unwritable_folder_costs_nothing(generate, folder, capsys):
    folder.touch()
    assert generate() == (4, [])
    assert "Cannot write" in capsys.readouterr().err


def test_a_damaged_reply_is_asked_for_again(generate, folder):
    generate(OBJECTS)
    (reply,) = (path for path in folder.glob(".replies/*.json") if "painter" in path.read_text())
    reply.write_text("{")
    assert generate(OBJECTS) == (0, ["picture"])


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--objects=cat sofa lamp book"], "Separate them with commas"),
        (["--objects=a,b,c,d,e"], "names 5"),
        (["--objects=a,b,c,d", "--objects=a; b; c; d;"], "given twice"),
        ([OBJECTS, "--count=3"], "not for use with --objects"),
        (["--count=0"], "1 to 100"),
        (["--count=1000000000"], "1 to 100"),
        (["--change=shuffle"], "invalid choice"),
    ],
)
def test_bad_options(generate, capsys, args, message):
    assert generate(*args) == (4, [])
    assert message in capsys.readouterr().err
