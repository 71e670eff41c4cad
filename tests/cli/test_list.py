import subprocess
import sys

from pytest_vlmcomp.cli.main import main
from tests.support.benchmark_files import put
from tests.support.file_server import serving_downloads


def test_it_shows_subsets_and_presets_without_downloading(tmp_path, monkeypatch, capsys):
    put(tmp_path / "sugarcrepe/swap_obj.json", {})
    put(tmp_path / "sugarcrepe/val2017/1.jpg", b"")
    with serving_downloads(monkeypatch) as server:
        assert main(["list", "--vlm-data", str(tmp_path)]) == 0
    lines = {" ".join(line.split()) for line in capsys.readouterr().out.splitlines()}
    assert lines >= {
        "shapes/pairs 200 yes: built in",
        "sugarcrepe/swap_obj 245 yes: swap_obj.json in the data folder",
        "sugarcrepe/swap_att 666 no",
        "aro/vg_relation 23,937 no",
        "real no",
        "synthetic no",
        "drawn yes",
        "cogvlm - openai:cogvlm",
    }
    assert server.requests == []


def test_it_shows_which_weights_are_on_disk_without_torch(tmp_path, monkeypatch, capsys):
    def cached(repository, name, content):
        home = tmp_path / "hub" / f"models--{repository.replace('/', '--')}"
        put(home / "refs/main", b"a" * 40)
        put(home / "snapshots" / ("a" * 40) / name, content)

    def states(text):
        return {" ".join(line.split()[:2]) for line in text.splitlines()}

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    cached("google/siglip-base-patch16-224", "model.safetensors", b"")
    cached("HuggingFaceTB/SmolVLM-256M-Instruct", "config.json", {})
    index = {"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}
    cached("llava-hf/llava-1.5-7b-hf", "model.safetensors.index.json", index)
    cached("llava-hf/llava-1.5-7b-hf", "1.safetensors", b"")
    put(tmp_path / "ckpt/model.safetensors", b"")
    presets = b"mine: {model: 'hf:../ckpt'}\ntuned: {model: siglip, adapter: ../gone}"
    put(tmp_path / "evals/models.yaml", presets)
    code = (
        "import sys; from pytest_vlmcomp.cli.main import main; "
        "main(['list']); print('torch', 'torch' in sys.modules)"
    )
    listed = states(subprocess.check_output([sys.executable, "-c", code], text=True))
    assert listed >= {"siglip yes", "smolvlm no", "llava no", "mine yes", "tuned no"}
    assert listed >= {"vit-b-32 no", "torch False"}

    cached("llava-hf/llava-1.5-7b-hf", "2.safetensors", b"")
    cached("laion/CLIP-ViT-B-32-laion2B-s34B-b79K", "open_clip_model.safetensors", b"")
    assert main(["list"]) == 0
    assert states(capsys.readouterr().out) >= {"llava yes", "vit-b-32 yes", "vit-b-16 no"}
