import pytest

from pytest_vlmcomp.files.redaction import redact, redact_command, redact_options


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://ann:pw@host/v1", "https://[hidden]@host/v1"),
        ("https://ann:p/w?@#d@host/v1", "https://[hidden]@host/v1"),
        ("https://host/v1?api-key=k&sig=s", "https://host/v1?api-key=[hidden]&sig=[hidden]"),
        ("https://host/v1?api-version=1&key=k", "https://host/v1?api-version=1&key=[hidden]"),
        ("proxy 'socks5://a:pw@host' refused", "proxy 'socks5://[hidden]@host' refused"),
    ],
)
def test_the_secrets_of_a_url_are_hidden(text, shown):
    assert redact(text) == shown
    assert redact(shown) == shown


@pytest.mark.parametrize("text", ["clip@runs/step-1", "http://127.0.0.1:8000/v1", "Why? a=b"])
def test_other_text_is_unchanged(text):
    assert redact(text) == text


def test_a_command_is_quoted_for_a_shell():
    command = redact_command(["pytest", "-k", "a or b", "--vlm-base-url=http://a:pw@h/v1?key=k"])
    assert command == "pytest -k 'a or b' '--vlm-base-url=http://[hidden]@h/v1?key=[hidden]'"


def test_a_key_for_a_remote_worker_is_hidden():
    worker = "ssh=ann@gpu1//env:OPENAI_API_KEY={}//env:HF_HOME=/hf//env:HF_TOKEN={}"
    command = redact_command(["--tx", worker.format("sk-a/b", "hf_c")])
    assert command == f"--tx '{worker.format('[hidden]', '[hidden]')}'"


def test_options_lose_their_secrets_and_keep_what_changes_a_score():
    kept = {"pad_token": "<pad>", "max_tokens": 4, "size": {"longest_edge": 512}}
    secrets = {"use_auth_token": "t", "token": "t", "proxies": {"https": "a:pw@host"}}
    nested = {"hub": {"X-API-Key": "k", "mirrors": ["https://a:pw@host"]}}
    assert redact_options(kept | secrets | nested) == kept | {
        "hub": {"mirrors": ["https://[hidden]@host"]}
    }
