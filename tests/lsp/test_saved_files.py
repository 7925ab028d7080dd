"""Each real server behind `shadow serve`, on files and folders as people have them."""

import os

import pytest

from tests.support.language_servers import PYLSP, SAMPLES, new_errors, server_path, write_files
from tests.support.model_replies import call

WAYS_TO_SAVE = {
    "a BOM and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "Latin-1": lambda text: text.replace("😀漢", "éß").encode("latin-1"),
    "CR": lambda text: text.replace("\n", "\r").encode(),
}
CASES = {language: (language, {}) for language in SAMPLES} | {
    "pylsp": ("python", {"python": {"command": str(PYLSP)}})
}


@pytest.mark.parametrize(("language", "servers"), CASES.values(), ids=CASES)
def test_errors_have_the_right_place_however_a_project_is_saved(
    serve, model, project, profile, language, servers
):
    sample, real, link = SAMPLES[language], project / "100%41 #sure?", project / "link"
    write_files(real, sample.files)
    link.symlink_to(real)
    write_files(profile, {"config.yaml": f"code_intel: {{diagnostics_wait_ms: 30000, servers: {servers}}}"})
    host = serve(PATH=server_path(), HOME=os.environ["HOME"])
    host.call("code.diagnostics", cwd=str(link), path=sample.library)

    def edit(name, old, new):
        change = call("Edit", file_path=str(link / name), old_string=old, new_string=new)
        model.script(call("Read", file_path=name), change, "Done.")
        host.turn(cwd=str(link), code_intel=True)
        return model.requests[-1].result_texts[-1]

    for way, saved in WAYS_TO_SAVE.items():
        for name in (sample.library, sample.caller):
            (real / name).write_bytes(saved(sample.files[name]))
        column = sample.files[sample.caller].splitlines()[3].index("area(2)") + len("area(") + 1
        report = edit(sample.caller, "area(2)", "area(absent)")
        assert new_errors(report) == [f"{sample.caller}:4"], way
        assert servers or f"{sample.caller}:4:{column}: " in report, way  # pylsp counts bytes.
        assert "New errors" not in edit(sample.caller, "area(absent)", "area(2)"), way

        uses, _, errors = edit(sample.library, *sample.widened).partition("New errors:")
        assert f"{sample.caller}:4:" in (uses if servers else errors), (
            way
        )  # pylsp looks at one file at a time.
