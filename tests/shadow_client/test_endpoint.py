import pytest

from tests.support.fake_model import FakeModel
from tests.support.proxy import tunnel_to


@pytest.fixture
def secure(project):
    with FakeModel(ca_file=project / "roots.pem") as model:
        model.respond(lambda _: "ok")
        yield model


def run_on(model):
    return "run", "--model", "fake", "--base-url", model.base_url, "--no-code-intel", "go"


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
