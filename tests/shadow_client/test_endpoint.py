import pytest
from anthropic.types import ThinkingConfigParam
from pydantic import TypeAdapter

from shadow_client.cli.endpoint import endpoint, messages_url
from shadow_client.cli.model_flags import thinking_request
from tests.support.fake_model import FakeModel
from tests.support.proxy import tunnel_to


@pytest.fixture
def secure(project):
    with FakeModel(ca_file=project / "roots.pem") as model:
        model.respond(lambda _: "ok")
        yield model


def run_on(model):
    return "run", "--model", "fake", "--base-url", model.base_url, "--no-code-intel", "go"


def test_the_key_selects_the_endpoint():
    both = {"ANTHROPIC_API_KEY": "a", "OPENROUTER_API_KEY": "o"}
    assert endpoint(None, both)["url"] == "https://api.anthropic.com/v1/messages"
    assert endpoint(None, both | {"ANTHROPIC_API_KEY": " "})["url"] == "https://openrouter.ai/api/v1/messages"


@pytest.mark.parametrize(
    ("given", "used"),
    [
        ("", "/v1/messages"),
        ("/", "/v1/messages"),
        ("/v1/", "/v1/messages"),
        ("/api/v1?a=b", "/api/v1/messages?a=b"),
        ("/own/path", "/own/path"),
    ],
)
def test_a_base_url_is_completed_only_where_it_lacks_a_path(given, used):
    assert messages_url(f"http://localhost:1{given}") == f"http://localhost:1{used}"


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("claude-opus-4-6", "adaptive"),
        ("anthropic/claude-sonnet-4.6", "adaptive"),
        ("claude-haiku-5-5", "adaptive"),
        ("claude-haiku-4-5-20251001", "enabled"),
        ("claude-sonnet-4-20250514", "enabled"),
        ("claude-3-7-sonnet-latest", "enabled"),
        ("qwen3-coder", "enabled"),
    ],
)
def test_thinking_is_asked_for_in_the_form_that_the_model_takes(name, kind):
    asked = thinking_request(name, 16_000)
    assert asked["type"] == kind
    assert TypeAdapter(ThinkingConfigParam).validate_python(asked) == asked


def test_each_run_trusts_its_own_roots(warm, secure, project):
    warm(*run_on(secure), env={"SSL_CERT_FILE": "roots.pem"})
    assert "certificate" in warm(*run_on(secure), code=1).err.lower()
    warm(*run_on(secure), env={"SHADOW_TEST_CA": project / "roots.pem"})
    assert len(secure.requests) == 2


def test_each_run_uses_its_own_proxy(warm, secure):
    roots = {"SSL_CERT_FILE": "roots.pem"}
    with tunnel_to(secure.port) as (proxy, targets):
        warm(*run_on(secure), env=roots | {"HTTPS_PROXY": proxy})
        warm(*run_on(secure), env=roots | {"HTTPS_PROXY": proxy, "NO_PROXY": "localhost, 127.0.0.1"})
        warm(*run_on(secure), env=roots)
    assert (targets, len(secure.requests)) == ([f"127.0.0.1:{secure.port}"], 3)
