import json
import os
import shutil

import pytest

from shadowd.project import survey as limits
from shadowd.project.survey import detect_test_command, survey
from tests.support.components import COMPONENTS
from tests.support.projects import make_files, snapshot

SAMPLES = COMPONENTS / "sample-projects"
PYTEST = "python3 -m pytest -q"
TESTED_PACKAGE = json.dumps({"name": "web", "scripts": {"test": "jest"}, "devDependencies": {"jest": "1"}})


def commands(report):
    return {(each["command"], each["cwd"]) for each in report["test_commands"]}


def test_real_projects_are_recognised_alone_and_as_a_monorepo_and_left_unchanged(shadow, project):
    expected = {
        "click": ("Python", PYTEST, "src/click"),
        "semver": ("Rust", "cargo test", "src"),
        "cobra": ("Go", "go test ./...", "doc"),
        "express": ("JavaScript", "npm test", "lib"),
    }
    for name in expected:
        shutil.copytree(SAMPLES / name, project / "packages" / name)
    before = snapshot(project)

    for name, (language, command, module) in expected.items():
        report = shadow.json("understand", cwd=project / "packages" / name)
        assert next(iter(report["languages"])) == language
        assert commands(report) == {(command, ".")}
        assert module in report["modules"]
    whole = shadow.json("understand")
    assert set(whole["languages"]) == {"Python", "Rust", "Go", "JavaScript"}
    assert commands(whole) == {(command, f"packages/{name}") for name, (_, command, _) in expected.items()}
    text = shadow("understand").out
    assert "Heuristics" in text and "`cargo test` in packages/semver" in text
    assert snapshot(project) == before


def test_the_report_has_frameworks_docs_large_files_and_markers(project):
    files = {
        "package.json": TESTED_PACKAGE,
        "api/pyproject.toml": '[project]\nname = "api"\ndependencies = ["Flask>=3", "six"]',
        "api/app.py": "x = 1\n# TODO: soon\nTODOS = 2\n\n# FIXME later\n",
        "README.md": "",
        "data.bin": b"\0" * 100_000,
    }
    report = survey(make_files(project, files))
    described = [(each["name"], each["frameworks"]) for each in report["manifests"]]
    assert described == [("web", ["jest"]), ("api", ["flask"])]
    assert [(each["line"], each["text"]) for each in report["markers"]] == [
        (2, "TODO: soon"),
        (5, "FIXME later"),
    ]
    assert report["docs"] == ["README.md"]
    assert report["large_files"] == [{"path": "data.bin", "bytes": 100_000}]
    assert not report["partial"] and not report["warnings"]


XUNIT = '<PackageReference Include="xunit"/><PackageReference Include="Microsoft.NET.Test.Sdk"/>'
ECOSYSTEMS = {
    "ruby": (
        {"shop.gemspec": "s.name = 'shop'\n s.add_dependency('rack')\n# gem 'rails'\ngem \"rspec\""},
        ["rack", "rspec"],
        "bundle exec rspec",
    ),
    "php": (
        {"composer.json": '{"name": "shop", "require-dev": {"phpunit/phpunit": "^11"}}'},
        ["phpunit/phpunit"],
        "vendor/bin/phpunit",
    ),
    "dotnet": (
        {
            "A.csproj": f'\ufeff<Project xmlns="x"><PackageId>shop</PackageId>{XUNIT}</Project>',
            "more/B.csproj": f"<Project><I>{XUNIT}</I></Project>",
        },
        ["xunit"],
        "dotnet test",
    ),
    "maven": (
        {
            "pom.xml": "<project><parent><groupId>io.quarkus</groupId></parent>"
            "<artifactId>shop</artifactId></project>"
        },
        ["io.quarkus"],
        "mvn test",
    ),
    "gradle": (
        {"settings.gradle.kts": 'rootProject.name = "shop"', "gradlew": "", "app/build.gradle.kts": ""},
        [],
        "./gradlew test",
    ),
    "swift": (
        {"Package.swift": 'Package(\n name: "shop", .package(url: "../vapor.git"), .testTarget())'},
        ["vapor"],
        "swift test",
    ),
    "cmake": (
        {
            "CMakeLists.txt": "# project(old)\nPROJECT(shop C)\nfind_package(GTest)\ninclude(CTest)",
            "tests/CMakeLists.txt": "enable_testing()",
        },
        ["GTest"],
        "cmake -B build && cmake --build build && ctest --test-dir build",
    ),
}


@pytest.mark.parametrize("ecosystem", ECOSYSTEMS)
def test_a_manifest_gives_its_name_frameworks_and_one_test_command(project, ecosystem):
    files, frameworks, command = ECOSYSTEMS[ecosystem]
    report = survey(make_files(project, files))
    first = report["manifests"][0]
    assert (first["ecosystem"], first["name"], first["frameworks"]) == (ecosystem, "shop", frameworks)
    assert detect_test_command(project, project) == (command, project)
    assert commands(report) == {(command, ".")}
    make_files(project, {"package.json": TESTED_PACKAGE})
    assert detect_test_command(project, project) == ("npm test", project)


def test_broken_xml_is_named(project):
    (warning,) = survey(make_files(project, {"A.csproj": "<Project>\n<A>"}))["warnings"]
    assert warning.startswith("A.csproj could not be read: it is not valid XML") and "line 2" in warning


def test_ignored_generated_and_secret_files_are_left_out(project):
    left_out = [
        "out/a.py",
        "node_modules/a/a.js",
        "target/a.rs",
        "target/CACHEDIR.TAG",
        ".tox/a.py",
        "env/a.py",
        ".env.sh",
    ]
    make_files(project, dict.fromkeys([*left_out, "a.go", "env/pyvenv.cfg"], "") | {".gitignore": "out/\n"})
    assert survey(project)["languages"] == {"Go": 1}
    assert "src/build" in survey(make_files(project, {"src/build/__init__.py": ""}))["modules"]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"package.json": '{"scripts": {"build": "tsc"}}'}, set()),
        ({"package.json": '{"scripts": {"test": "echo \\"Error: no test specified\\" && exit 1"}}'}, set()),
        ({"package.json": '{"scripts": [], "dependencies": 3, "name": {}}'}, set()),
        ({"go.mod": "module m", "docs/requirements.txt": "sphinx"}, {("go test ./...", ".")}),
        ({"go.mod": "module m", "testdata/go.mod": "module n"}, {("go test ./...", ".")}),
        ({"api/requirements.txt": "", "api/tests/test_a.py": ""}, {(PYTEST, "api")}),
        ({"tests/test_a.py": ""}, {(PYTEST, ".")}),
        ({"setup.py": "", "tox.ini": "[tox]"}, {(PYTEST, ".")}),
    ],
)
def test_a_command_is_named_only_where_there_are_tests_to_run(project, files, expected):
    assert commands(survey(make_files(project, files))) == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_manifests_saved_on_windows_read_the_same(project, encoding):
    texts = {
        "package.json": TESTED_PACKAGE,
        "Cargo.toml": '[package]\r\nname = "é"\r\n',
        "go.mod": "module m\r\n",
    }
    report = survey(make_files(project, {name: text.encode(encoding) for name, text in texts.items()}))
    assert [each["name"] for each in report["manifests"]] == ["é", "m", "web"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("package.json", "{"),
        ("package.json", "[]"),
        pytest.param("package.json", "[" * 100_000, id="deep"),
        ("Cargo.toml", "[package"),
        ("pyproject.toml", b"\0\xff"),
        ("setup.cfg", "name = x"),
        ("go.mod", "go 1.22"),
    ],
)
def test_a_broken_manifest_is_a_warning(project, name, content):
    report = survey(make_files(project, {name: content}))
    assert report["warnings"][0].startswith(f"{name} could not be read: ")
    assert not report["test_commands"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("package.json", b'{"name": "a",\n}', "line 2 is not valid JSON"),
        ("Cargo.toml", b"```toml", "not valid TOML"),
        ("go.mod", "module a".encode("utf-16-le"), "UTF-16 without a byte order mark"),
    ],
)
def test_the_warning_names_the_cause(project, name, content, cause):
    (project / name).write_bytes(content)
    assert cause in survey(project)["warnings"][0]


@pytest.mark.parametrize(("encoding", "ending"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")])
def test_a_manifest_reads_the_same_however_it_was_saved(project, encoding, ending):
    (project / "Cargo.toml").write_bytes(f'[package]{ending}\tname = "café"{ending}'.encode(encoding))
    assert survey(project)["manifests"][0]["name"] == "café"


def test_links_pipes_and_odd_names_are_survived(shadow, project, tmp_path):
    outside = make_files(tmp_path / "outside", {"a.rs": "// TODO outside", "Cargo.toml": ""})
    (project / "loop").symlink_to("loop")
    (project / "away").symlink_to(outside)
    (project / "Cargo.toml").symlink_to(outside / "Cargo.toml")
    os.mkfifo(project / "package.json")
    os.mkfifo(project / ".gitignore")
    make_files(project, {"--help.py": "", os.fsdecode(b"\xff\x1b[2J.py"): "# TODO \x1b[2J"})

    report = shadow.json("understand")
    assert report["languages"] == {"Python": 2} and report["manifests"] == []
    assert len(report["warnings"]) == 5
    assert "\x1b" not in shadow("understand").out


@pytest.mark.parametrize(
    "files",
    [
        lambda: {"d/" * (limits.MAX_DEPTH + 1) + "a.py": ""},
        lambda: {f"p{n}/go.mod": "module m" for n in range(limits.MAX_LISTED + 1)},
        lambda: {f"p{n}/a.go": "" for n in range(limits.MAX_LISTED + 1)},
        lambda: {"package.json": "{}" + " " * limits.MAX_MANIFEST_BYTES},
        lambda: {"a.py": " " * limits.MAX_SOURCE_BYTES + "# TODO"},
        lambda: {f"p/{n}.py": " " * limits.MAX_SOURCE_BYTES for n in range(129)},
        lambda: {f"data/{n}": "" for n in range(limits.MAX_ENTRIES)},
    ],
    ids=["depth", "manifests", "modules", "manifest size", "source size", "total size", "entries"],
)
def test_each_limit_makes_the_report_partial_and_spares_the_root(project, files):
    report = survey(make_files(project, files() | {"Cargo.toml": ""}))
    assert report["partial"] and report["warnings"]
    assert ("cargo test", ".") in commands(report)
    assert not report["markers"]
