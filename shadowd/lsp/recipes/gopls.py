"""gopls. It finds nested modules by itself, and needs only to be kept off the network."""

from shadowd.jsonbytes import Json
from shadowd.lsp.recipes.base import Recipe, Setup, Site


async def _set_up(_: Site) -> Setup:
    # With diagnostics triggered by saves, which are never sent, it works only on what it is asked.
    options = {"pullDiagnostics": True, "diagnosticsTrigger": "Save", "staticcheck": False}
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
