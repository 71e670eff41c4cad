"""Secrets are planted wherever a user can give one, and every output is searched for them."""

import base64

import pytest

from pytest_vlmcomp.cli.main import main
from tests.support.project import output
from tests.support.scripted_server import failure, healthy, scripted_server

SECRET = "planted-secret"
VERBOSE = ("-v", "--showlocals", "--log-level=DEBUG", "--log-file=log.txt", "-ojunit_logging=all")


def leaks(project, results, capsys):
    """Where a secret shows: a run's terminal, a report's, or a file other than the presets."""
    capsys.readouterr()  # The test harness prints each command that it runs.
    assert main(["report", "out"]) == 0
    assert main(["table", "out"]) == 0
    texts = {f"terminal {number}": output(result) for number, result in enumerate(results)}
    texts["reports"] = "".join(capsys.readouterr())
    for path in project.path.rglob("*"):
        # pytester keeps copies of the terminal, which is searched above.
        if path.is_file() and path.name not in ("models.yaml", "stdout", "stderr"):
            texts[str(path.relative_to(project.path))] = path.read_text(errors="replace")
    assert {"junit.xml", "out/summary.json", "out/results.jsonl"} < texts.keys()
    for ending in (".md", ".html"):
        assert any(name.endswith(ending) for name in texts)
    assert any(name.startswith("baselines/") for name in texts)
    forms = (SECRET, base64.b64encode(f"ann:{SECRET}-1".encode()).decode())
    return "\n".join(
        f"{name}: {line[:300]}"
        for name, text in texts.items()
        for line in text.splitlines()
        if any(form in line for form in forms)
    )


@pytest.mark.parametrize("given_in", ["option", "environment", "preset"])
def test_a_servers_secrets_are_in_no_output(project, capsys, given_in):
    def echoing(request):
        if "swap_att" in request.text:
            return failure(400, f"Bad request to {request.path} with {request.headers}")
        return healthy(request)

    with scripted_server() as server:
        url = server.url.replace("//", f"//ann:{SECRET}-1@") + f"?api-key={SECRET}-2"
        project.setenv("OPENAI_API_KEY", f"{SECRET}-3")
        project.setenv("GITHUB_STEP_SUMMARY", str(project.path / "step.md"))
        address = f"base_url: '{url}'" if given_in == "preset" else ""
        project.write("evals/models.yaml", f"vlm: {{model: 'openai:vlm', revision: v1, {address}}}")
        if given_in == "environment":
            project.setenv("OPENAI_BASE_URL", url)
        option = ("--vlm-base-url", url) if given_in == "option" else ()

        def run(*args):
            return project.run(*option, *VERBOSE, "--vlm-limit=2", *args, model="vlm")

        results = [run(), run("--vlm-update-baseline")]
        server.script = lambda request: failure(402, f"No credit for {request.path}")
        results.append(run("--vlm-no-cache"))
        server.script = echoing
        results.append(run("--vlm-no-cache"))
    assert [result.ret for result in results] == [0, 0, 1, 1]
    assert f"{SECRET}-2" in server.requests[0].path
    assert leaks(project, results, capsys) == ""


def test_a_presets_token_and_proxy_are_in_no_output(project, capsys, tmp_path_factory):
    from tests.support.tiny_contrastive import tiny_clip

    folder = tiny_clip(tmp_path_factory.mktemp("weights") / "clip")
    proxies = f"{{https: 'http://ann:{SECRET}-1@127.0.0.1:9'}}"
    options = f"{{proxies: {proxies}}}"
    project.write("evals/models.yaml", f"own: {{model: 'hf:{folder}', load_options: {options}}}")
    project.setenv("HF_TOKEN", f"{SECRET}-4")
    project.setenv("GITHUB_STEP_SUMMARY", str(project.path / "step.md"))

    def run(*args):
        return project.run(*VERBOSE, "--vlm-limit=2", *args, model="own")

    results = [run("--vlm-update-baseline"), run()]
    assert [result.ret for result in results] == [0, 0]
    assert leaks(project, results, capsys) == ""

    options = f"{{use_auth_token: {SECRET}-2}}"
    project.write("evals/models.yaml", f"own: {{model: 'hf:{folder}', load_options: {options}}}")
    assert leaks(project, [run()], capsys) == ""
