"""Which files have their syntax checked, and by which grammar."""

from pathlib import Path

from shadowd.index.languages import language_of

# Grammars of the language pack, with their suffixes and file names. The index has the usual languages.
_CODE = """
    actionscript .as; ada .adb .ads; agda .agda; apex .trigger; arduino .ino; astro .astro;
    bicep .bicep; cairo .cairo; clojure .clj .cljc .cljs; cmake .cmake CMakeLists.txt; commonlisp .lisp;
    csharp .cs; cuda .cu .cuh; dart .dart; elisp .el; elixir .ex .exs; elm .elm; erlang .erl .hrl;
    fennel .fnl; fish .fish; fortran .f90 .f95 .f03; fsharp .fsx; gdscript .gd; gleam .gleam; glsl .glsl;
    gn .gn .gni; hack .hack; hare .ha; haskell .hs; haxe .hx; hlsl .hlsl; janet .janet; jsonnet .jsonnet;
    julia .jl; lua .lua; luau .luau; meson meson.build; nim .nim; nix .nix; ocaml .ml;
    ocaml_interface .mli; odin .odin; pascal .pas; php .php; pony .pony; powershell .ps1 .psm1;
    purescript .purs; qmljs .qml; r .r; racket .rkt; rego .rego; ruby .rb .rake .gemspec Gemfile Rakefile;
    scala .scala .sbt; scheme .scm; solidity .sol; starlark .bzl .bazel .star; svelte .svelte;
    tcl .tcl; terraform .tf; vim .vim; vue .vue; wgsl .wgsl; zig .zig
"""
# For these, syntax is all that there is to check.
_DATA = """
    capnp .capnp; dtd .dtd; graphql .graphql .gql; hcl .hcl .tfvars; json .json .jsonc; kdl .kdl;
    ninja .ninja; po .po; prisma .prisma; properties .properties; proto .proto; ron .ron; smithy .smithy;
    thrift .thrift; toml .toml Pipfile; xml .xml .svg .csproj .plist .xsd; yaml .yaml .yml;
    css .css
"""
# These have dialects, templates or syntax that their grammar lacks, so what it rejects may be right.
_DIALECTS = """
    cobol .cob .cbl; d .d; dockerfile Dockerfile; fsharp .fs; gomod go.mod go.work; groovy .groovy .gradle;
    heex .heex; html .html .htm; make .mk Makefile; objc .m; perl .pl .pm; scss .scss; sql .sql; twig .twig;
    verilog .v .sv; vhdl .vhd .vhdl; bash .sh .bash; kotlin .kt .kts; swift .swift
"""


def _table(text: str) -> dict[str, str]:
    return {name: grammar for grammar, *names in map(str.split, text.split(";")) for name in names}


GRAMMARS = _table(_CODE) | _table(_DATA) | _table(_DIALECTS)
_DATA_NAMES, _DIALECT_NAMES = _table(_DATA), _table(_DIALECTS)


def grammar_of(path: Path) -> str | None:
    language = language_of(path.name)
    return GRAMMARS.get(_key(path)) or (language.name if language else None)


def is_code(path: Path) -> bool:
    """Whether it can be wrong in more than its syntax."""
    return _key(path) not in _DATA_NAMES


def has_dialects(path: Path) -> bool:
    return _key(path) in _DIALECT_NAMES


def _key(path: Path) -> str:
    return path.name if path.name in GRAMMARS else path.suffix.lower()
