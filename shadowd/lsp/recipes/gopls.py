"""gopls. It finds nested modules by itself, and needs only to be kept off the network."""

import json

from shadowd.jsonbytes import Json
from shadowd.lsp.recipes.base import Recipe, Setup, Site


async def _set_up(site: Site) -> Setup:
    # Its analyzers give only warnings, and take most of its time. No one switch turns them all off.
    analyzers = json.loads(await site.output_of(site.program, "api-json"))["Analyzers"]
    options = {
        "pullDiagnostics": True,
        "diagnosticsTrigger": "Save",  # None is ever sent, so it works only on what it is asked.
        "analyses": {analyzer["Name"]: False for analyzer in analyzers},
    }
    return Setup(
        # Private modules bypass the proxy setting, hence the last two.
        env={
            "GOTOOLCHAIN": "local",
            "GOPROXY": "off",
            "GOSUMDB": "off",
            "GONOPROXY": "none",
            "GOVCS": "*:off",
        },
        options=options,
        settings={"gopls": options},
    )


def _gap(diagnostic: Json) -> str | None:
    return "it is in no package of the build" if "No packages found" in diagnostic["message"] else None


RECIPE = Recipe(
    language="go",
    programs=("gopls",),
    language_ids={".go": "go"},
    remedy="install gopls",
    set_up=_set_up,
    home_folders=("go/bin",),
    watched=("go.mod", "go.sum", "go.work"),
    gap=_gap,
)
