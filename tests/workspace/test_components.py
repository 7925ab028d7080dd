"""`shadow install`, `remove` and `status`. The tests of embeddings and of lsp go deeper into each."""

import os
import sqlite3
from contextlib import closing

import pytest

from shadowd.embeddings.models import PINS
from tests.support.components import program
from tests.support.fake_hub import serve_hub
from tests.support.gguf_models import embedding_model
from tests.support.llama import configure
from tests.support.processes import alive, wait_until


@pytest.fixture
def hub(shadow):
    with serve_hub() as hub:
        shadow.env["HF_ENDPOINT"] = hub.url
        yield hub


def test_a_download_that_is_not_the_pinned_file_installs_nothing(shadow, hub, profile):
    hub.content, pin = bytes(PINS["bge-small"].size), PINS["bge-small"]
    assert "SHA-256" in shadow("install", "bge-small", code=1).err
    assert hub.requests == [(f"/{pin.repository}/resolve/{pin.commit}/{pin.file}", None)]
    assert not any((profile / "data/code-intel/models").iterdir())


def test_an_unfinished_download_is_no_model_and_can_be_removed(shadow, hub, profile):
    hub.content, hub.cut_after = bytes(100_000), 50_000
    assert "resume" in shadow("install", "nomic", code=1).err
    assert shadow.json("status")["models"] == []
    assert "unfinished download" in shadow("remove", "nomic").out
    assert not any((profile / "data/code-intel/models").iterdir())


def test_offline_refuses_every_install(shadow, hub, profile):
    configure(profile, offline=True)
    for name in ("bge-small", "python", embedding_model()):
        assert "`offline` is true" in shadow("install", name, code=1).err
    assert hub.requests == []


def test_unknown_names_get_the_choices(shadow, hub):
    assert "bge-small, nomic, python, typescript" in shadow("install", "bge", code=1).err
    assert "Installed models: none" in shadow("remove", "nomic", code=1).err
    assert "not installed" in shadow("remove", "typescript", code=1).err


def test_removing_a_model_ends_its_server_and_deletes_its_vectors(shadow, hub, profile, project):
    configure(profile)
    (project / "a.py").write_text("def main(): ...\n")
    (project / "mini.gguf").symlink_to(embedding_model())
    assert shadow.json("install", "mini.gguf")["id"] == "mini"
    wait_until(lambda: shadow.json("status")["models"][0]["vectors"] == 1, 60)
    pid = shadow.json("status")["embedding_server"]["pid"]

    shadow("remove", "mini")
    assert not alive(pid) and embedding_model().exists()
    assert shadow.json("search", "main")["mode"] == "keyword"
    configure(profile, semantic_search=False)
    shadow("install", "mini.gguf")
    assert shadow.json("status")["models"][0]["vectors"] == 0


def test_a_model_that_is_replaced_takes_its_vectors_with_it(shadow, profile, project):
    configure(profile)
    (project / "a.py").write_text("def main(): ...\n")
    for padding in (b"", b"\0"):
        (project / "mini.gguf").write_bytes(embedding_model().read_bytes() + padding)
        shadow("install", "mini.gguf")
        wait_until(lambda: shadow.json("status")["models"][0]["vectors"] == 1, 60)
    with closing(sqlite3.connect(profile / "data/code-intel/vectors.sqlite")) as db:
        assert db.execute("SELECT count(*) FROM vectors").fetchone() == (1,)


def test_status_covers_the_index_and_the_servers_and_builds_nothing(shadow, project):
    (project / "a.py").write_text("def main(): ...\n")
    status = shadow.json("status")
    assert (status["index"]["size_bytes"], status["index"]["files_indexed"]) == (0, 0)
    assert {server["language"] for server in status["servers"]} == {"python", "typescript", "go", "c", "rust"}
    shadow("index")
    assert "1 of 1 files indexed" in shadow("status").out


def test_a_bad_configuration_is_an_error_and_not_a_reason_for_keywords(shadow, profile):
    configure(profile, semantic_search="perhaps")
    for command in (("search", "main"), ("status",)):
        assert "code_intel.semantic_search" in shadow(*command, code=1).err


def test_llama_is_installed_from_conda_forge_used_at_once_and_removed(shadow, profile, project, tmp_path):
    conda = program("micromamba")
    (tmp_path / "bin").mkdir()
    shadow.env["PATH"] = f"{tmp_path / 'bin'}:{os.defpath}"
    assert "none of micromamba, mamba and conda" in shadow("install", "llama", code=1).err
    (tmp_path / "bin/micromamba").symlink_to(conda)
    (project / "a.py").write_text("def main(): ...\n")
    assert "shadow install llama" in shadow("install", embedding_model()).out

    assert "being embedded" in shadow("install", "llama").out
    wait_until(lambda: shadow.json("search", "main")["mode"] == "hybrid", 60)
    pid = shadow.json("status")["embedding_server"]["pid"]

    (tmp_path / "bin/micromamba").unlink()
    (tmp_path / "bin/mamba").write_text("#!/bin/sh\necho no channel >&2\nexit 1\n")
    (tmp_path / "bin/mamba").chmod(0o755)
    assert "mamba failed: no channel" in shadow("install", "llama", code=1).err
    assert len(list((profile / "data/code-intel/llama").iterdir())) == 2  # The earlier one, and its link.

    shadow("remove", "llama")
    assert not alive(pid) and not (profile / "data/code-intel/llama").exists()
    assert "not installed" in shadow("remove", "llama", code=1).err
