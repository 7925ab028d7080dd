"""Where a key, or a file that a rule denies, must not turn up."""

import logging

from shadowd.redaction import Redactor
from tests.support.cli import KEY
from tests.support.model_replies import call
from tests.support.projects import make_files


def test_the_key_is_in_no_store_even_if_a_file_or_a_job_holds_it(shadow, model, profile, project):
    make_files(project, {"settings.py": f'def connect():\n    return "{KEY}"\n'})
    assert "connect" in shadow("search", "connect").out
    cut_in_the_key = f"printf %32721s; cat settings.py; printf %40000s; echo {KEY} > typed"
    shadow("test", cut_in_the_key)
    assert (project / "typed").read_text().strip() == KEY
    (project / "typed").unlink()
    model.script(call("search_code", query="connect"), "Done.")
    shadow("run", "--model", "fake", "--base-url", model.base_url, "go")
    assert "def connect" in model.requests[1].result_texts[0]
    shadow("daemon", "stop")
    files = [path for path in profile.rglob("*") if path.is_file()]
    assert [path for path in files if KEY[:12].encode() in path.read_bytes()] == []


def test_a_key_that_was_cut_short_is_still_redacted():
    text = f"{KEY[:20]}… {KEY} {KEY[:8]} {KEY[:20]}other"
    assert Redactor.of([KEY]).excerpt(text) == f"[redacted]… [redacted] {KEY[:8]} {KEY[:20]}other"


async def test_the_daemons_log_has_no_key_even_in_a_traceback(runtime):
    runtime.learn_keys([KEY])
    record = logging.makeLogRecord(
        {"msg": "sent %s", "args": (KEY,), "exc_info": (OSError, OSError(KEY), None)}
    )
    runtime.redact_record(record)
    assert logging.Formatter().format(record) == "sent [redacted]\nOSError: [redacted]"


def test_searches_quote_no_file_that_a_rule_denies(shadow, model, project):
    make_files(
        project, {f"{name}/a.py": f"def charge(card='{name}-value'): ...\n" for name in ("open", "private")}
    )
    searches = [call("search_code", query="charge"), call("workspace_symbols", query="charge")]
    model.script([*searches, call("Grep", pattern="charge", output_mode="content")], "Done.")
    shadow("run", "--model", "fake", "--base-url", model.base_url, "--deny", "Read(private/**)", "go")
    for text in model.requests[1].result_texts:
        assert "open-value" in text and "private-value" not in text
