"""`vlmcomp init`: eval files, a baselines folder and a CI workflow for a new project."""

import argparse
import json
import os
import re
import shlex
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit

from pytest_vlmcomp.benchmarks.catalogue import BUILT_IN
from pytest_vlmcomp.files.storage import write_text

HELP = "write evals/, baselines/ and a GitHub Actions workflow, keeping any file that exists"

_FIRST_BENCHMARK = "scenes"
# Rows that need no download, and on which this model is far above chance.
_FIRST_ROWS = "--vlm-benchmark scenes/objects --vlm-limit 60"
_COMMAND = "pytest evals/ --model siglip"

_WORKFLOW = ".github/workflows/vlmcomp.yml"
_TEMPLATES = {
    "evals/models.yaml": "models.yaml",
    "baselines/README.md": "baselines.md",
    _WORKFLOW: "workflow.yml",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", nargs="?", type=Path, default=Path(), help="the project's root (default: here)")
    text = f"write this benchmark's eval file; repeatable (default: {_FIRST_BENCHMARK})"
    add("--vlm-benchmark", action="append", choices=list(BUILT_IN), metavar="NAME", help=text)


def run(args: argparse.Namespace) -> int:
    url = _install_url()
    install = f"uv pip install {shlex.quote(url)}" if url else "uv pip install -r requirements.txt"
    rows = " ".join(f"--vlm-benchmark {name}" for name in args.vlm_benchmark or ()) or _FIRST_ROWS
    record = f"{_COMMAND} {rows} --vlm-dtype float32 --vlm-update-baseline"
    values = {"COMMAND": _COMMAND, "RECORD": record, "INSTALL": json.dumps(install)}
    values["BRANCH"] = ", ".join(map(json.dumps, _default_branches(args.folder)))
    names = args.vlm_benchmark or [_FIRST_BENCHMARK]
    texts = {f"evals/test_{name}.py": _filled("eval.py", {"NAME": name}) for name in names}
    texts |= {target: _filled(template, values) for target, template in _TEMPLATES.items()}
    kept = [target for target in texts if os.path.lexists(args.folder / target)]
    for target, text in texts.items():
        if target not in kept:
            write_text(args.folder / target, text)
        print("Kept" if target in kept else "Wrote", target)
    if _WORKFLOW not in kept and not url:
        print(
            "\nThe workflow installs from requirements.txt. This package is not on PyPI, "
            "so list it there\nwith a URL that the runner can reach:\n"
            "  pytest-vlmcomp @ git+URL_OF_ITS_REPOSITORY"
        )
    enter = "" if args.folder == Path() else f"  cd {shlex.quote(str(args.folder))}\n"
    print(f"\nRecord the model that you trust, and commit baselines/:\n{enter}  {record}")
    print(f"Then gate on that record, or a checkpoint with --model siglip@./ckpt:\n  {_COMMAND}")
    return 0


def _filled(template: str, values: Mapping[str, str]) -> str:
    text = (Path(__file__).parent / "starter" / f"{template}.template").read_text(encoding="utf-8")
    return re.sub(r"@([A-Z]+)@", lambda match: values[match[1]], text)


def _default_branches(folder: Path) -> list[str]:
    """A workflow's trigger must name the default branch, so it is read from the clone."""
    head = folder / ".git" / "refs" / "remotes" / "origin" / "HEAD"
    known = re.findall(r"origin/([\w./-]+)", head.read_text()) if head.is_file() else []
    return known or ["main", "master"]


def _install_url() -> str | None:
    """The pinned version-control URL of this copy, if a CI runner could fetch it."""
    record = metadata.distribution("pytest-vlmcomp").read_text("direct_url.json")
    origin = json.loads(record or "{}")
    vcs, parts = origin.get("vcs_info"), urlsplit(origin.get("url", ""))
    is_local = re.fullmatch(r"|localhost|::1|127\.[0-9.]+", parts.hostname or "")
    if not vcs or is_local or parts.scheme not in ("https", "ssh"):
        return None
    # The workflow is committed, so a token in the URL must not reach it.
    user = f"{parts.username}@" if parts.scheme == "ssh" and parts.username else ""
    address = f"{parts.scheme}://{user}{parts.netloc.rpartition('@')[2]}{parts.path}"
    url = f"{vcs['vcs']}+{address}@{vcs['commit_id']}"
    if subdirectory := origin.get("subdirectory"):
        url += f"#subdirectory={subdirectory}"
    # Actions would expand `${{ }}` however it is quoted.
    return None if "$" in url else url
