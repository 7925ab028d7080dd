import asyncio
from collections import defaultdict

from fastapi import FastAPI, Response
from fastapi.responses import StreamingResponse

from shadow_client import aio

app, shadow, answers = FastAPI(), aio.Client(), defaultdict(asyncio.Future)


def stock(item: str) -> int:
    """How many of an item we have."""
    return {"apples": 3}.get(item, 0)


@app.post("/chats/{name}")
async def stream(name: str, prompt: str = "", after: int = 0):
    chat = shadow.chat(name, tools=[stock], approve=lambda asked: answers[name, asked.call.id], detach=True)
    if turn := await (chat.send(prompt) if prompt else chat.attach(after)):
        return StreamingResponse(event.to_json() + "\n" async for event in turn)
    return Response(status_code=404)


@app.post("/chats/{name}/calls/{call_id}")
async def answer(name: str, call_id: str, allow: bool):
    answers.pop((name, call_id), asyncio.Future()).set_result(allow)
