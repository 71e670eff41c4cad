"""Starting llama-server and `transformers serve` on loopback, with SmolVLM-256M."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from importlib.util import find_spec
from pathlib import Path

import pytest

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
TOOLS = Path(__file__).parents[2] / ".tools"
_START_SECONDS = 300


def llama_server(folder, *options):
    program = Path(os.getenv("VLMCOMP_TEST_LLAMA_SERVER") or TOOLS / "llama.cpp/bin/llama-server")
    gguf = Path(os.getenv("VLMCOMP_TEST_GGUF") or TOOLS / "smolvlm-gguf")
    _require(program.exists() and gguf.exists(), "llama-server")
    files = ["--model", gguf / "model.gguf", "--mmproj", gguf / "mmproj.gguf"]
    settings = ["-fa", "off", "--ctx-size", "4096", "-np", "1", *options]
    return _serving([program, *files, *settings], folder)


def transformers_server(folder):
    """It serves the model as `folder / "smolvlm"`."""
    from huggingface_hub import snapshot_download
    from transformers import AutoProcessor

    _require(find_spec("fastapi") and find_spec("uvicorn"), "transformers serve")
    source = Path(snapshot_download(SMOLVLM, allow_patterns=["*.json", "model.safetensors"]))
    model = folder / "smolvlm"
    # One tile for each image in place of up to seventeen, as in the `smolvlm` preset.
    AutoProcessor.from_pretrained(SMOLVLM, do_image_splitting=False).save_pretrained(model)
    for name in ("config.json", "generation_config.json", "model.safetensors"):
        (model / name).symlink_to(source / name)
    program = Path(sys.executable).with_name("transformers")
    return _serving([program, "serve", model, "--device", "cpu", "--dtype", "float32"], folder)


def _require(is_installed, name):
    if not is_installed:
        # CI must not pass by skipping what it was meant to install.
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name}: run .ci/install-servers")


@contextmanager
def _serving(command, folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    log = folder / "server.log"
    with log.open("w") as file:
        process = subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port)], stdout=file, stderr=file
        )
    try:
        deadline = time.monotonic() + _START_SECONDS
        while not _is_ready(port):
            if process.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"The server did not start:\n{log.read_text()[-3000:]}")
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.kill()
        process.wait()


def _is_ready(port):
    connection = HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        with suppress(OSError):
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        return False
    finally:
        connection.close()
