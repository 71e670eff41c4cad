import argparse

from pytest_vlmcomp.cli import listing
from tests.support.benchmark_files import put
from tests.support.file_server import serving_downloads


def test_it_shows_subsets_and_presets_without_downloading(tmp_path, monkeypatch, capsys):
    put(tmp_path / "sugarcrepe/swap_obj.json", {})
    put(tmp_path / "sugarcrepe/val2017/1.jpg", b"")
    parser = argparse.ArgumentParser()
    listing.add_arguments(parser)
    with serving_downloads(monkeypatch) as server:
        assert listing.run(parser.parse_args(["--vlm-data", str(tmp_path)])) == 0
    lines = {" ".join(line.split()) for line in capsys.readouterr().out.splitlines()}
    assert lines >= {
        "shapes/pairs 200 yes: built in",
        "sugarcrepe/swap_obj 245 yes: swap_obj.json in the data folder",
        "sugarcrepe/swap_att 666 no",
        "aro/vg_relation 23,937 no",
        "real no",
        "synthetic no",
        "drawn yes",
        "siglip hf:google/siglip-base-patch16-224",
    }
    assert server.requests == []
