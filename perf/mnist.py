"""SigLIP's zero-shot accuracy on MNIST through `retrieval:`, against MTEB's published figure.

    python perf/mnist.py FOLDER_OF_T10K_FILES WORK_FOLDER [PYTEST OPTIONS]

The first folder holds the two t10k-*-ubyte.gz files, as torchvision downloads them. An interrupted
run resumes from the score cache.
"""

import gzip
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from pytest_vlmcomp import read_run

MODEL = "hf:google/siglip-base-patch16-224"
PROMPT = "a photo of the number: '{}'."
PUBLISHED, TOLERANCE = 83.58, 0.3


def write_table(source: Path, folder: Path) -> None:
    def values(name: str, header_bytes: int) -> np.ndarray:
        content = gzip.decompress((source / name).read_bytes())
        return np.frombuffer(content, np.uint8, offset=header_bytes)

    digits = values("t10k-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    labels = values("t10k-labels-idx1-ubyte.gz", 8)
    folder.mkdir(parents=True, exist_ok=True)
    lines = ["image,caption"]
    for number, (digit, label) in enumerate(zip(digits, labels, strict=True)):
        Image.fromarray(digit).save(folder / f"{number}.png")
        lines.append(f"{number}.png,{PROMPT.format(label)}")
    (folder / "metadata.csv").write_text("\n".join(lines))


def main(source: str, work: str, *options: str) -> int:
    write_table(Path(source), Path(work, "mnist"))
    command = [sys.executable, "-m", "pytest", "--model", MODEL, "--vlm-out=run", *options]
    subprocess.run([*command, "--vlm-benchmark", "retrieval:./mnist"], cwd=work, check=True)
    accuracy = read_run(Path(work, "run")).metrics["mnist-retrieval/all"].accuracy
    print(f"Measured {accuracy:.2f}; MTEB publishes {PUBLISHED}.")
    return int(abs(accuracy - PUBLISHED) > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
