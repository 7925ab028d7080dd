"""Which recipe serves which language."""

from pathlib import Path

from shadowd.lsp.recipes import clangd, gopls, pyright, rust_analyzer, typescript
from shadowd.lsp.recipes.base import Recipe

RECIPES: dict[str, Recipe] = {
    module.RECIPE.language: module.RECIPE for module in (pyright, typescript, gopls, clangd, rust_analyzer)
}
_BY_SUFFIX = {suffix: recipe for recipe in RECIPES.values() for suffix in recipe.language_ids}


def recipe_for(path: Path) -> Recipe | None:
    return _BY_SUFFIX.get(path.suffix)
