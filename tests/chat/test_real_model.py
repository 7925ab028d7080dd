"""A real model behind a real server. SmolLM2 is small enough for CI, and proves the plumbing only."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.support.cli import KEY
from tests.support.gguf_models import LLAMA_SERVER, chat_model
from tests.support.processes import wait_until

TEMPLATE = Path(__file__).with_name("read_only_chatml.jinja")
RUN_SECONDS = 600


@pytest.fixture(scope="module")
def base_url(tmp_path_factory):
    log = tmp_path_factory.mktemp("llama") / "llama-server.log"
    options = "--host 127.0.0.1 --port 0 --ctx-size 2048 --parallel 1 --temp 0 --no-warmup --no-webui --jinja"
    argv = [LLAMA_SERVER, "--model", chat_model(), "--chat-template-file", TEMPLATE, *options.split()]
    env = {"LLAMA_API_KEY": KEY, "OMP_WAIT_POLICY": "PASSIVE"}
    with log.open("w") as output, subprocess.Popen(argv, env=env, stdout=output, stderr=output) as server:

        def listening():
            assert server.poll() is None, log.read_text()
            return re.search(r"server is listening on (\S+)\n", log.read_text())

        try:
            yield wait_until(listening, 120)[1]
        finally:
            server.kill()


@pytest.mark.timeout(2 * RUN_SECONDS)  # The first run also downloads and converts the model.
@pytest.mark.parametrize("form", ["messages", "chat", "responses"])
def test_a_real_model_reads_a_file_and_ends_its_turn(shadow, project, base_url, form):
    (project / "note.txt").write_text("The harbour is closed.\n")
    flags = f"--format {form} --model smollm2 --max-tokens 200 --max-steps 3 --no-code-intel --json"
    run = shadow.start("run", "--base-url", base_url, *flags.split(), "Use the Read tool to read note.txt.")
    run.wait(RUN_SECONDS)
    outcome = shadow.finish(run)

    assert "> Read note.txt" in outcome.err
    assert (outcome.json["reason"], outcome.json["steps"]) == ("done", 2)
    assert "harbour is closed" in outcome.json["text"]  # It has no other way of knowing.
