"""The index as a model meets it, through a real daemon."""

import fcntl
import os

from tests.support.model_replies import call
from tests.support.projects import make_files

HEADING = "Repository map"


def system(request):
    return "".join(block["text"] for block in request.body["system"])


def test_each_tool_answers_and_sees_the_models_own_edit(serve, model, project, profile):
    make_files(profile, {"config.yaml": "code_intel: {lsp: false}"})
    make_files(project, {"app.py": "load_widget(1)\n"})
    questions = [
        call("search_code", query="load widget"),
        call("repo_map"),
        call("workspace_symbols", query="widget"),
        call("goto_definition", symbol="load_widget"),
        call("get_type_signature", symbol="load_widget"),
        call("find_references", symbol="load_widget"),
    ]
    model.script(call("Write", file_path="core.py", content="def load_widget(size): ...\n"), questions, "ok")
    serve().turn(code_intel=True, native_tools=["Write", *(each["name"] for each in questions)])
    *definitions, references = model.requests[-1].result_texts
    assert len(definitions) == 5
    assert all(text.startswith("core.py:") and "def load_widget(size):" in text for text in definitions)
    assert references.startswith("app.py:1:1: load_widget(1)")


def test_the_map_takes_at_most_a_thirty_second_of_the_window(serve, model, project):
    make_files(project, {f"part{n}.py": f"def make_part{n}(first, second): ..." for n in range(200)})
    model.script("ok", "ok")
    host = serve()
    host.call("code.index", cwd=str(project))
    for window, tokens in ((16_000, 500), (200_000, 1024)):
        host.turn(session=f"chat{window}", code_intel=True, limits={"context_tokens": window})
        shown = system(model.requests[-1]).partition(HEADING)[2].partition("\n")[2]
        assert 3.5 * tokens < len(shown) <= 4 * tokens


def test_a_chat_goes_on_while_indexing_is_held_up_and_gets_the_map_later(serve, model, project, profile):
    model.script("ok", "ok")
    host = serve()
    host.call("code.index", cwd=str(project))
    (folder,) = (profile / "cache/index").iterdir()
    turn_to_write = os.open(folder, os.O_RDONLY)
    fcntl.flock(turn_to_write, fcntl.LOCK_EX)  # As another daemon would hold it.
    make_files(project, {"core.py": "def load_widget(): ..."})
    indexing = host.send("code.index", cwd=str(project))
    host.turn(code_intel=True)
    os.close(turn_to_write)
    assert host.result(indexing)["data"]["complete"]
    host.turn(code_intel=True)
    assert ["load_widget" in system(request) for request in model.requests] == [False, True]
