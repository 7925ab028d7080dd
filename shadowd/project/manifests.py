"""What a manifest says of its package: name, frameworks and test command. Nothing in it is run."""

import configparser
import json
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

PYTEST = "python3 -m pytest -q"
MAX_NAME_CHARS = 100

_FRAMEWORKS = {
    "python": "aiohttp anyio celery click django fastapi flask httpx jax numpy pandas pydantic pytest "
    "sqlalchemy starlette streamlit tensorflow torch typer",
    "rust": "actix-web axum bevy clap diesel leptos pyo3 rayon rocket serde sqlx tauri tokio tonic warp",
    "go": "github.com/gin-gonic/gin github.com/go-chi/chi github.com/gofiber/fiber github.com/gorilla/mux "
    "github.com/labstack/echo github.com/spf13/cobra github.com/stretchr/testify google.golang.org/grpc "
    "gorm.io/gorm",
    "node": "@angular/core @nestjs/core @playwright/test astro ava electron express fastify jest koa mocha "
    "next nuxt react react-native solid-js svelte tailwindcss typescript vite vitest vue webpack",
}
# What `npm init` writes for a package that has no tests.
_NO_TESTS = re.compile(r"\s*echo .*no test specified.*exit 1\s*")


class Package(NamedTuple):
    """What one manifest declares."""

    name: Any = None
    dependencies: Iterable[str] = ()
    test_command: str | None = None


class ManifestKind(NamedTuple):
    """A kind of manifest, and how its text is read."""

    ecosystem: str
    read: Callable[[str], Package] = lambda _: Package()


def describe(file_name: str, text: str) -> tuple[str | None, list[str], str | None]:
    """The package's name, frameworks and test command. Raises ValueError if the manifest is broken."""
    kind = KINDS[file_name]
    if "\0" in text:
        raise ValueError("it is binary, or UTF-16 without a byte order mark")
    try:
        package = kind.read(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"line {error.lineno} is not valid JSON: {error.msg}") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"it is not valid TOML: {error}") from None
    except (configparser.Error, RecursionError) as error:
        raise ValueError(str(error).partition("\n")[0]) from None
    frameworks = set(_FRAMEWORKS.get(kind.ecosystem, "").split()).intersection(package.dependencies)
    name = package.name[:MAX_NAME_CHARS] if isinstance(package.name, str) else None
    return name, sorted(frameworks), package.test_command


def _table(document: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


def _requirement_names(*lists: Any) -> Iterator[str]:
    for requirements in lists:
        for requirement in requirements if isinstance(requirements, list | dict) else ():
            if isinstance(requirement, str) and (name := re.match(r"\s*([\w.-]+)", requirement)):
                yield name[1].lower()


def _pyproject(text: str) -> Package:
    document = tomllib.loads(text)
    project, poetry = _table(document, "project"), _table(document, "tool", "poetry")
    dependencies = _requirement_names(
        project.get("dependencies"),
        *_table(project, "optional-dependencies").values(),
        *_table(document, "dependency-groups").values(),
        poetry.get("dependencies"),
        *(_table(group, "dependencies") for group in _table(poetry, "group").values()),
    )
    return Package(project.get("name") or poetry.get("name"), dependencies, PYTEST)


def _python_ini(text: str) -> Package:
    sections = configparser.ConfigParser(interpolation=None, strict=False, allow_no_value=True)
    sections.read_string(text)
    required = sections.get("options", "install_requires", fallback=None) or ""
    name = sections.get("metadata", "name", fallback=None)
    return Package(name, _requirement_names(required.splitlines()), PYTEST)


def _cargo(text: str) -> Package:
    document = tomllib.loads(text)
    dependencies = (
        *_table(document, "dependencies"),
        *_table(document, "dev-dependencies"),
        *_table(document, "workspace", "dependencies"),
    )
    return Package(_table(document, "package").get("name"), dependencies, "cargo test")


def _go_module(text: str) -> Package:
    lines = [line.partition("//")[0].split() for line in text.splitlines() if "// indirect" not in line]
    names = [words[1].strip('"') for words in lines if len(words) == 2 and words[0] == "module"]
    if not names:
        raise ValueError("it has no `module` line")
    required = [re.sub(r"/v\d+$", "", words[-2]) for words in lines if len(words) >= 2]
    return Package(names[0], required, "go test ./...")


def _node_package(text: str) -> Package:
    document = json.loads(text)
    if not isinstance(document, dict):
        raise ValueError("it is not a JSON object")
    script = _table(document, "scripts").get("test")
    tested = isinstance(script, str) and script.strip() and not _NO_TESTS.fullmatch(script)
    sections = ("dependencies", "devDependencies", "peerDependencies")
    dependencies = [name for section in sections for name in _table(document, section)]
    return Package(document.get("name"), dependencies, "npm test" if tested else None)


KINDS = {
    "pyproject.toml": ManifestKind("python", _pyproject),
    "setup.py": ManifestKind("python", lambda _: Package(test_command=PYTEST)),
    "setup.cfg": ManifestKind("python", _python_ini),
    "pytest.ini": ManifestKind("python", _python_ini),
    "tox.ini": ManifestKind("python", _python_ini),
    "requirements.txt": ManifestKind(
        "python", lambda text: Package(None, _requirement_names(text.splitlines()))
    ),
    "Pipfile": ManifestKind("python", lambda text: Package(None, _table(tomllib.loads(text), "packages"))),
    "Cargo.toml": ManifestKind("rust", _cargo),
    "go.mod": ManifestKind("go", _go_module),
    "package.json": ManifestKind("node", _node_package),
    "deno.json": ManifestKind("deno"),
    "pom.xml": ManifestKind("maven"),
    "build.gradle": ManifestKind("gradle"),
    "build.gradle.kts": ManifestKind("gradle"),
    "meson.build": ManifestKind("meson"),
    "Gemfile": ManifestKind("ruby"),
    "composer.json": ManifestKind("php"),
    "mix.exs": ManifestKind("elixir"),
    "Package.swift": ManifestKind("swift"),
    "pubspec.yaml": ManifestKind("dart"),
}
