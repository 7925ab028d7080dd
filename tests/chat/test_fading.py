from shadowd.chat.context import fading
from shadowd.model.blocks import result_block
from shadowd.model.prompt import Message
from shadowd.store.entries import MessageEntry, SettingsEntry, user_message
from shadowd.store.transcript import Transcript
from tests.support.chats import png

BIG = "x" * 4000


def chat(*steps, idle_steps=10):
    """Each step is (call id, tool, input, result)."""
    entries = [SettingsEntry(keep_latest=["Todo"])]
    for call_id, name, arguments, result in [
        *steps,
        *((f"idle{n}", "Bash", {"n": n}, "") for n in range(idle_steps)),
    ]:
        use = {"type": "tool_use", "id": call_id, "name": name, "input": arguments}
        entries.append(MessageEntry(Message.of({"role": "assistant", "content": [use]})))
        entries.append(MessageEntry(user_message([result_block(call_id, result, False)])))
    return Transcript().after(*entries)


def faded(entries):
    return [call_id for entry in entries for call_id in entry.stubs]


def test_only_old_bulky_results_and_images_fade():
    steps = [
        ("small", "Bash", {}, "x" * 1999),
        ("image", "Shot", {}, [png()]),
        ("old", "Grep", {}, "x" * 2000),
    ]
    assert faded(fading.at_cold_start(chat(*steps, ("recent", "Glob", {}, BIG), idle_steps=9))) == [
        "image",
        "old",
    ]


def test_the_newest_read_of_a_file_and_of_a_keep_latest_tool_are_exempt():
    file = {"file_path": "a"}
    transcript = chat(
        ("read1", "Read", file, BIG),
        ("read2", "Read", file | {"offset": 9}, BIG),
        ("read3", "Read", file, "Unchanged since step 2 (lines 1–9 are above)."),
        ("todo1", "Todo", {"n": 1}, BIG),
        ("todo2", "Todo", {"n": 2}, BIG),
        ("todo3", "Todo", {"n": 2}, "Unchanged. You already have this result (step 5)."),
    )
    assert faded(fading.at_cold_start(transcript)) == ["read1", "todo1"]


def test_superseded_results_go_first_and_then_the_oldest():
    steps = [(name, "Bash", {"command": command}, BIG) for name, command in zip("abcd", "1232", strict=True)]
    assert faded(fading.at_cold_start(chat(*steps))) == ["b", "a", "c", "d"]


def test_pressure_fades_from_sixty_percent_down_to_forty_if_that_is_worth_the_cache():
    transcript = chat(*((f"c{n}", "Bash", {"n": n}, BIG) for n in range(30)))
    assert fading.under_pressure(transcript, int(transcript.tokens / 0.59)) == []
    window = int(transcript.tokens / 0.61)
    assert 0.37 < transcript.after(*fading.under_pressure(transcript, window)).tokens / window <= 0.4
    reads = chat(
        ("one", "Bash", {}, BIG), *((f"c{n}", "Read", {"file_path": str(n)}, BIG) for n in range(30))
    )
    assert fading.under_pressure(reads, reads.tokens) == []


def test_a_stub_says_what_it_was_and_fades_only_once():
    transcript = chat(("a", "Bash", {"command": "make\ntest"}, BIG))
    (entry,) = fading.at_cold_start(transcript)
    assert entry.stubs["a"] == (
        "[Faded to save context: Bash make test, 4000 characters, step 1. "
        "It was not kept, and the call may have had effects.]"
    )
    assert fading.at_cold_start(transcript.after(entry)) == []
