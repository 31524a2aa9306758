"""OpenAI's chat completions, whole or as a stream of server-sent events."""

from __future__ import annotations

import asyncio
import json
import secrets
import time
from typing import Any, Dict, List, Optional, Union

from numpy.typing import NDArray
from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Send
from typing_extensions import Annotated

from edge_agent.serving.bodies import parse_fields
from edge_agent.serving.exchange import Exchange, json_response
from edge_agent.serving.limits import MOST_TEXT_BYTES
from edge_agent.serving.model import NAME, ServedModel
from edge_agent.serving.service import Service
from potluck.errors import PotluckError
from potluck.models.writing import Writing
from potluck.prediction import Written

# Ignoring these would give another answer than was asked for. Each may have the value that means "off".
_UNSUPPORTED: dict[str, Any] = {
    "n": 1,
    "response_format": {"type": "text"},
    "modalities": ["text"],
    **dict.fromkeys(
        ["tools", "functions", "logprobs", "logit_bias", "frequency_penalty", "presence_penalty"]
    ),
}
_EVENTS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]
Stop = Annotated[str, Field(min_length=1, max_length=200)]


class _Message(BaseModel):
    role: str
    content: Union[str, List[Dict[str, Any]]]


class _StreamOptions(BaseModel):
    include_usage: Optional[bool] = None


class _Completion(BaseModel, extra="allow"):
    messages: List[_Message] = Field(min_length=1)
    max_tokens: Optional[int] = Field(default=None, gt=0)
    max_completion_tokens: Optional[int] = Field(default=None, gt=0)
    temperature: Optional[float] = Field(default=None, ge=0, le=2)
    top_p: Optional[float] = Field(default=None, ge=0, le=1)
    seed: Optional[int] = None
    stop: Union[Stop, Annotated[List[Stop], Field(max_length=4)], None] = None
    stream: Optional[bool] = None
    stream_options: Optional[_StreamOptions] = None

    @property
    def writing(self) -> Writing:
        for key, value in (self.model_extra or {}).items():
            if key in _UNSUPPORTED and value and value != _UNSUPPORTED[key]:
                raise PotluckError(f"`{key}` is not supported here. Leave it out.")
        return Writing(
            self.max_completion_tokens or self.max_tokens or Writing().most_tokens,
            self.temperature or 0.0,
            1.0 if self.top_p is None else self.top_p,
            self.seed,
            [self.stop] if isinstance(self.stop, str) else self.stop or [],
        )


def routes(service: Service) -> list[Route]:
    listed = {"id": NAME, "object": "model", "created": int(time.time()), "owned_by": "potluck"}

    async def models(_request: Request) -> Response:
        return json_response({"object": "list", "data": [listed]})

    async def model(_request: Request) -> Response:
        return json_response(listed)

    return [
        Route("/v1/models", models),
        Route(f"/v1/models/{NAME}", model),
        Route(
            "/v1/chat/completions", Exchange(service, "chat", _complete, MOST_TEXT_BYTES), methods=["POST"]
        ),
    ]


async def _complete(service: Service, request: Request, body: bytes, send: Send) -> None:
    model = service.newest.model
    if "messages" not in model.recipe.inputs.raw_forms:
        raise PotluckError(f"this model's task is {model.recipe.task_name}. Use /v2/models/{NAME}/infer.")
    asked = parse_fields(_Completion, body)
    writing = asked.writing
    fields = {
        "id": f"chatcmpl-{secrets.token_hex(12)}",
        "created": int(time.time()),
        "model": NAME,
        "system_fingerprint": f"round-{model.round}",
    }
    with service.room.holding(1):
        prompt = await service.prepare(_prompt, model, asked.messages, writing)
        if asked.stream:
            stream = _Stream(send, {**fields, "object": "chat.completion.chunk"})
            written = await stream.write(service, model, prompt, writing)
            if asked.stream_options and asked.stream_options.include_usage:
                await stream.event(choices=[], usage=_usage(prompt, written))
            await send({"type": "http.response.body", "body": b"data: [DONE]\n\n"})
            return
        written = await service.write(model, prompt, writing)
    choice = _choice(written, message={"role": "assistant", "content": written.text})
    whole = {**fields, "object": "chat.completion", "choices": [choice], "usage": _usage(prompt, written)}
    await json_response(whole)(request.scope, request.receive, send)


class _Stream:
    def __init__(self, send: Send, fields: dict[str, Any]) -> None:
        self._send, self._fields = send, fields

    async def write(
        self, service: Service, model: ServedModel, prompt: NDArray[Any], writing: Writing
    ) -> Written:
        await self._send({"type": "http.response.start", "status": 200, "headers": _EVENTS})
        await self.event(choices=[_choice(None, delta={"role": "assistant", "content": ""})])
        texts: asyncio.Queue[str | None] = asyncio.Queue()  # so that a slow reader does not hold up the model
        work = asyncio.ensure_future(service.write(model, prompt, writing, texts.put_nowait))
        work.add_done_callback(lambda _: texts.put_nowait(None))
        try:
            while (text := await texts.get()) is not None:
                await self.event(choices=[_choice(None, delta={"content": text})])
        finally:
            work.cancel()
        await self.event(choices=[_choice(work.result(), delta={})])
        return work.result()

    async def event(self, **more: Any) -> None:
        data = f"data: {json.dumps({**self._fields, **more})}\n\n".encode()
        await self._send({"type": "http.response.body", "body": data, "more_body": True})


def _prompt(model: ServedModel, messages: list[_Message], writing: Writing) -> NDArray[Any]:
    if messages[-1].role == "assistant":
        raise PotluckError("the last message is the assistant's. End with the one that it should answer.")
    (prompt,) = model.prepare("messages", [[message.model_dump() for message in messages]], [])
    if prompt.shape[1] > (room := model.predictor.prompt_room(writing)):
        raise PotluckError(
            f"the messages have {prompt.shape[1]} tokens, and the model reads {room} if it is to write up to "
            f"{writing.most_tokens}. Leave out earlier messages, or lower max_tokens."
        )
    return prompt


def _choice(written: Written | None, **content: Any) -> dict[str, Any]:
    reason = None if written is None else "stop" if written.ended else "length"
    return {"index": 0, **content, "finish_reason": reason}


def _usage(prompt: NDArray[Any], written: Written) -> dict[str, int]:
    read = prompt.shape[1]
    return {"prompt_tokens": read, "completion_tokens": written.tokens, "total_tokens": read + written.tokens}
