"""What translating costs: each format's time for a request and for a stream, as a ratio to Messages'.

Usage, from the repository's root: python -m benchmarks.formats
"""

import time
from collections.abc import Callable
from functools import partial

from shadowd.jsonbytes import Json
from shadowd.model.blocks import result_block, text_block
from shadowd.model.formats.base import Format
from shadowd.model.prompt import Message, Prompt
from shadowd.model.providers import FORMATS
from shadowd.model.response import Listener, ResponseReader
from shadowd.model.sse import SseParser
from tests.support.model_openai_replies import chat_stream, responses_stream
from tests.support.model_replies import Reply, call, events_of, sse

STEPS = 200
RESULT = "    12\tdef handle(request: Request) -> Response:\n" * 60
STREAMS = {"messages": events_of, "chat": chat_stream, "responses": responses_stream}
REPLY = Reply(*(call("Read", id=f"call_{n}", file_path="src/" * 30) for n in range(100)))


def long_chat() -> Prompt:
    """About 160,000 tokens."""
    messages: list[Json] = [{"role": "user", "content": [text_block("Fix the bug.")]}]
    for n in range(STEPS):
        asked = [text_block("I will read the next file."), call("Read", id=f"call_{n}", file_path="a.py")]
        messages.append({"role": "assistant", "content": asked})
        messages.append({"role": "user", "content": [result_block(f"call_{n}", RESULT, False)]})
    return Prompt([text_block("Be brief.")], [], [Message.of(each, maker="") for each in messages])


def read(form: Format, prompt: Prompt, stream: bytes) -> None:
    reader = ResponseReader(form, form.parser(prompt), Listener())
    reader.take(SseParser().feed(stream))
    assert len(reader.reply().calls) == len(REPLY.parts)


def least_ms(work: Callable[[], object]) -> float:
    times = []
    for _ in range(15):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times) * 1000


def main() -> None:
    prompt, figures = long_chat(), {}
    for name, kind in FORMATS.items():
        form = kind("m")
        stream = b"".join(sse(each) if isinstance(each, dict) else each for each in STREAMS[name](REPLY))
        figures[name] = (
            least_ms(partial(form.body, prompt, {})),
            least_ms(partial(read, form, prompt, stream)),
        )
    for name, (request, reply) in figures.items():
        base_request, base_reply = figures["messages"]
        print(
            f"{name:<10} request {request:5.1f} ms ({request / base_request:4.1f}x)"
            f"   stream {reply:5.1f} ms ({reply / base_reply:4.1f}x)"
        )


if __name__ == "__main__":
    main()
