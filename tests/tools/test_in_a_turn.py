"""What the file tools promise that also depends on how a turn calls them."""

from tests.support.chats import ECHO, png
from tests.support.model_replies import call


def test_a_write_counts_only_reads_of_earlier_messages(host, model, project):
    (project / "notes").write_text("mine\n")
    write = call("Write", file_path="notes", content="theirs\n")
    own = [call("Write", file_path="new", content=text) for text in ("draft", "final")]
    model.script([call("Read", file_path="notes"), write, *own], write, "ok")
    host.turn()
    assert [bool(result.get("is_error")) for result in model.requests[1].results] == [
        False,
        True,
        False,
        False,
    ]
    assert [(project / name).read_text() for name in ("notes", "new")] == ["theirs\n", "final"]


def test_a_call_with_an_unknown_argument_does_not_run(host, model, project):
    model.script(call("Bash", command="touch ran", dry_run=True), "ok")
    host.turn()
    assert "unknown: dry_run" in model.requests[1].result_texts[0] and not (project / "ran").exists()


def test_a_host_tools_large_image_is_scaled_down(host, model):
    model.script(call("Echo"), "ok")
    host.handlers["tool.call"] = lambda params: {"content": [png(10_000, 5)]}
    host.turn(host_tools=[ECHO])
    image, note = model.requests[1].results[0]["content"]
    assert image["type"] == "image" and "to 2000x1 " in note["text"]
