"""Whatever is accepted as a rule must work as one, on any command, host or path."""

import shlex
from pathlib import Path

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from shadowd.config.permissions import split_rule
from shadowd.permissions import bash
from shadowd.permissions.rules import Places, Rules, folder_rule, prefix_rule

PLACES = Places(Path("/none/pro[j]ect/sub"), Path("/none/pro[j]ect"), Path("/none/home"))
PIECES = [*"ab/*?[]!^-\\.~(){},|:'\" \t\n@+#$é", "**", "..", "//", "z-a", "[:alpha:]", "domain:", "\ud83d"]

texts = st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join)
tools = st.sampled_from(["Bash", "Read", "Edit", "WebFetch"])
names = st.text("ab.@+ -é*[", min_size=1, max_size=4).filter(lambda name: name.strip("."))
words = st.sampled_from(["git", "npm", "run", "python", "-m", "rm"]) | texts


@settings(max_examples=300)
@given(tools, texts, texts)
def test_a_rule_is_refused_or_works_and_denies_all_that_it_would_allow(tool, pattern, subject):
    rule = f"{tool}({pattern})"
    try:
        split_rule(rule)
    except ValueError as error:
        assert repr(rule) in str(error)
        return
    path = PLACES.project / subject.replace("\ud83d", "\udcff")

    def matches(broadly):
        rules = Rules.of([rule], PLACES, broadly=broadly)
        rules.expressions("Read"), rules.plain_paths("Read")
        found = rules.for_command(subject.split()), rules.for_script(subject), rules.for_host(subject)
        return [bool(each) for each in (*found, rules.for_path(path, tool))]

    assert all(denied or not allowed for allowed, denied in zip(matches(False), matches(True), strict=True))


@settings(max_examples=200)
@given(st.lists(words, min_size=1, max_size=4))
def test_the_rule_that_always_saves_covers_its_command_and_no_other_program(command):
    assume(rule := prefix_rule(bash.parse(shlex.join(command)).commands[0].words))
    rules = Rules.of([rule], PLACES, broadly=False)
    assert rules.for_command(command)
    assert not rules.for_command([f"{command[0]}x", *command[1:]])


@given(st.lists(names, min_size=1, max_size=3), names)
def test_the_rule_that_always_saves_covers_its_file_and_no_other_folder(parts, other):
    assume(rule := folder_rule(PLACES.project.joinpath(*parts), PLACES.project))
    rules = Rules.of([rule], PLACES, broadly=False)
    assert rules.for_path(PLACES.project.joinpath(*parts), "Edit")
    assert bool(rules.for_path(PLACES.project / other, "Edit")) == (other == parts[0])
