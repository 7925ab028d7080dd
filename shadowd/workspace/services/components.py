"""`shadow install` and `shadow remove`: embedding models, llama-server, and language servers."""

from contextlib import suppress

from anyio import to_thread

from shadowd.embeddings.launch import launch_for, managed_llama
from shadowd.embeddings.models import PINS, InstalledModel, installed_models
from shadowd.errors import Failure
from shadowd.service import Caller, Service
from shadowd.validation import OsText, Schema
from shadowd.workspace.checks.warm_up import is_a_project
from shadowd.workspace.registry import index_for
from shadowd.workspace.services.search import semantic_search_for


class Component(Schema):
    """What to install or remove."""

    name: OsText


class ComponentResult(Schema):
    """What was installed or removed."""

    id: OsText
    message: OsText


async def _install(arguments: Component, caller: Caller) -> ComponentResult:
    from shadowd.embeddings import install as models
    from shadowd.embeddings import llama_install
    from shadowd.lsp import install as servers

    name, runtime = arguments.name, caller.runtime
    if runtime.settings().code_intel.offline:
        raise Failure(f"Nothing is installed while `offline` is true in {runtime.config.path}.")
    if name in servers.PACKAGES:
        return ComponentResult(id=name, message=await servers.install(caller, name))
    if name == llama_install.NAME:
        return ComponentResult(
            id=name, message=f"{await llama_install.install(caller)} {await _llama_next(caller)}"
        )
    if name not in PINS and not name.lower().endswith(".gguf"):
        known = ", ".join([*PINS, *servers.PACKAGES, llama_install.NAME])
        raise Failure(f"{name!r} cannot be installed. Choose {known}, or a FILE.gguf.", "bad_request")
    if name in PINS:
        model = await models.install_pin(runtime.folders, PINS[name], caller.client.env, caller.progress)
    else:
        model = await models.install_file(runtime.folders, caller.cwd / name, reserved=servers.PACKAGES)
    with suppress(Failure):  # The model is in place, and a search will say what is wrong with the store.
        await _drop_unused_vectors(caller)
    return ComponentResult(id=model.id, message=f"Installed {model.id}. {await _activate(model, caller)}")


async def _llama_next(caller: Caller) -> str:
    try:
        launch = launch_for(caller)
    except Failure as failure:
        return f"It is not in use yet: {failure}."
    if not launch.program.is_relative_to(managed_llama(caller.runtime.folders)):
        return f"{launch.program} comes first, and stays in use."
    return await _activate(launch.model, caller)


async def _activate(model: InstalledModel, caller: Caller) -> str:
    """Starts to embed the caller's project if it can, and says what happens next."""
    try:
        launch = launch_for(caller)
    except Failure as failure:
        return f"It is not in use yet: {failure}."
    if launch.model != model:
        return f"{launch.model.id} stays in use; to switch, set code_intel.embedding_model to {model.id}."
    semantic = await semantic_search_for(caller)
    await semantic.engine.embedder.stop()  # It may hold the file that was replaced, or be pausing over it.
    try:
        await semantic.engine.embedder.embed(launch, [model.input.query("does this model work")])
    except Failure as failure:
        return f"It does not run, so search stays on keywords: {failure}."
    if not is_a_project(caller):
        return "Each project is embedded when it is first searched."
    semantic.project(await index_for(caller)).start_embedding(caller)
    return "This project is being embedded in the background; `shadow status` shows how far."


async def _remove(arguments: Component, caller: Caller) -> ComponentResult:
    from shadowd.embeddings import llama_install
    from shadowd.embeddings.install import discard_download
    from shadowd.lsp import install as servers

    name, folders = arguments.name, caller.runtime.folders
    if name in servers.PACKAGES:
        return ComponentResult(id=name, message=await servers.remove(caller, name))
    models = {model.id: model for model in installed_models(folders)}
    if name == llama_install.NAME and name not in models:  # A model of this name goes first.
        message = await llama_install.remove(caller)
        await (await semantic_search_for(caller)).stop()
        return ComponentResult(id=name, message=message)
    if model := models.get(name) or models.get(name.removesuffix(".gguf")):
        await to_thread.run_sync(model.path.unlink)
        await (await semantic_search_for(caller)).stop()
        await _drop_unused_vectors(caller)
        return ComponentResult(id=model.id, message=f"Removed {model.id}.")
    if name in PINS and discard_download(folders, PINS[name]):
        return ComponentResult(id=name, message=f"Removed the unfinished download of {name}.")
    raise Failure(f"{name!r} is not installed. Installed models: {', '.join(models) or 'none'}.", "not_found")


async def _drop_unused_vectors(caller: Caller) -> None:
    """Those of a model that was removed, or replaced by another file of its name."""
    in_use = [model.fingerprint for model in installed_models(caller.runtime.folders)]
    await (await semantic_search_for(caller)).engine.store.keep_only(in_use)


INSTALL = Service(
    method="code.install",
    description="Install an embedding model (bge-small, nomic, FILE.gguf), llama, or a language server "
    "(python, typescript, typescript-native).",
    arguments=Component,
    result=ComponentResult,
    run=_install,
    render=lambda outcome: outcome.message,
)
REMOVE = Service(
    method="code.remove",
    description="Delete an installed embedding model, with its vectors, a language server, or llama.",
    arguments=Component,
    result=ComponentResult,
    run=_remove,
    render=lambda outcome: outcome.message,
)
