"""The methods that a front end sets a model up with."""

import pytest

from tests.support.host import Refused
from tests.support.model_replies import Reply, Status, call

KEY = "dummy-key-0123456789"


def test_a_host_sets_a_provider_up_and_uses_it_in_place_of_an_endpoint(attach, model):
    host = attach(env={"ANTHROPIC_API_KEY": KEY})
    ready = {each["name"]: each["ready"] for each in host.call("model.providers")["providers"]}
    assert (ready["anthropic"], ready["openai"], ready["ollama"]) == (True, False, True)
    wanted = {"model": "m", "provider": {"name": "anthropic", "base_url": model.base_url}}
    assert host.call("model.list", **wanted)["models"] == [{"id": "fake", "context_tokens": None}]
    model.script(Status(401), "OK", "hello", "Summary.")
    assert [host.call("model.test", **wanted)["ok"] for _ in range(2)] == [False, True]

    host.turn(endpoint=None, request={}, **wanted)
    assert (model.requests[-1].headers["x-api-key"], model.requests[-1].body["max_tokens"]) == (KEY, 16_000)
    chosen = host.chat("model.choose")
    assert (chosen["url"], chosen["model"], chosen["price_known"]) == (model.url, "m", False)
    assert host.chat("session.compact", provider={})["summary"] == "Summary."


def test_a_turn_needs_either_an_endpoint_or_a_provider(host):
    with pytest.raises(Refused, match=r"bad_request.*endpoint"):
        host.start(endpoint=None)
    with pytest.raises(Refused, match=r"bad_request.*provider"):
        host.start(provider="ollama")
    with pytest.raises(Refused, match=r"not_configured.*OPENAI_API_KEY"):
        host.start(endpoint=None, provider="openai")


def test_a_whole_section_can_be_set_and_a_bad_file_does_not_stop_a_hosts_own_endpoint(serve, model, profile):
    host = serve()
    work = {"base_url": model.base_url, "format": "responses"}
    assert work.items() <= host.call("config.set", key="providers.work", value=work)["value"].items()
    model.script("one", "two")
    host.turn(endpoint=None, provider="work")
    (profile / "config.yaml").write_text("effort: huge\n")
    host.turn()
    assert [request.format for request in model.requests] == ["responses", "messages"]


def test_serve_lends_its_own_keys_to_a_provider_and_to_no_command(serve, model):
    other = "dummy-other-9876543210"
    host = serve(ANTHROPIC_API_KEY=KEY, OPENAI_API_KEY=other)
    count = f"(env; cat /proc/$PPID/environ) | grep -ac -e {KEY[-10:]} -e {other[-10:]}"
    model.script("ok", call("Bash", command=count), "ok")
    host.turn(endpoint=None, provider={"base_url": model.base_url})
    host.turn(endpoint=None, provider={"base_url": model.base_url, "format": "chat"})
    assert model.requests[0].headers["x-api-key"] == KEY
    assert model.requests[2].result_texts[0].removeprefix("Error: ").startswith("0\n")


def test_a_list_price_is_looked_up_once_and_then_read_from_its_file(serve, model, profile):
    model.respond(lambda body: Reply("ok", usage={"input_tokens": 1000, "output_tokens": 100}))
    host = serve()
    assert host.turn(model="claude-sonnet-4-6", limits={"max_cost_usd": 1}).end["cost_usd"] == 0.0045
    (kept,) = (profile / "cache/prices").iterdir()
    kept.write_text('{"window": null, "rates": {"input": [[0, 10]], "output": [[0, 0]]}}')
    assert host.turn(model="claude-sonnet-4-6").end["cost_usd"] == 0.01
    kept.write_text("damaged")
    assert host.turn(model="claude-sonnet-4-6").end["cost_usd"] == 0.0045
