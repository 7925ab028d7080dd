"""Any other server that `config.yaml` names. Only what the protocol itself promises is relied on."""

from shadowd.lsp.recipes.base import Recipe, Setup, Site


async def _set_up(_: Site) -> Setup:
    return Setup()


def in_place_of(usual: Recipe) -> Recipe:
    return Recipe(
        language=usual.language,
        programs=(),
        language_ids=usual.language_ids,
        remedy=usual.remedy,
        set_up=_set_up,
        watched=usual.watched + usual.manifests,
    )
