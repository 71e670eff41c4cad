"""Compare 16 requests in flight with one, against a loopback server with a fixed delay.

    python -m perf.served DATA [--delay 0.5] [--limit 60]

DATA holds `sugarcrepe/`. Both sides are real `pytest evals/` runs, timed by the summary's
`scoring_seconds`, which includes decoding and encoding the photos. Exits 1 below the target.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.scripted_server import Request, Response, always_a, scripted_server

TARGET = 12
EVALS = Path(__file__).parents[1] / "evals" / "test_sugarcrepe.py"


def forgetful(request: Request) -> Response:
    response = always_a(request)
    request.body = None  # The server's log would hold every photo.
    return response


def requests_per_second(data: Path, delay: float, concurrency: int, limit: int) -> float:
    with tempfile.TemporaryDirectory() as scratch, scripted_server(forgetful, delay) as server:
        presets, out = Path(scratch, "models.yaml"), Path(scratch, "out")
        presets.write_text(f"timed: {{model: 'openai:timed', concurrency: {concurrency}}}")
        options = {"model": "timed", "presets": presets, "base-url": server.url}
        options |= {"data": data, "limit": limit, "out": out}
        arguments = [f"--vlm-{name}={value}" for name, value in options.items()]
        done = subprocess.run(
            [sys.executable, "-m", "pytest", EVALS, *arguments], capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(done.stdout + done.stderr)
        (run,) = json.loads((out / "summary.json").read_text())["runs"]
    count, seconds = len(server.requests), run["scoring_seconds"]
    print(f"{server.most_in_flight:2} in flight: {count} requests in {seconds:.1f} s")
    return count / seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--delay", type=float, default=0.5, help="seconds for each reply")
    parser.add_argument("--limit", type=int, default=60, help="rows of each subset")
    args = parser.parse_args()
    # One at a time, the rate does not depend on the number of rows, so a tenth of them do.
    one = requests_per_second(args.data, args.delay, 1, max(args.limit // 10, 1))
    many = requests_per_second(args.data, args.delay, 16, args.limit)
    print(f"{many:.1f} against {one:.2f} requests/s: {many / one:.1f} times (target: {TARGET})")
    return int(many / one < TARGET)


if __name__ == "__main__":
    sys.exit(main())
