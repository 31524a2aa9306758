"""Hosts a ClientApp, which answers one message at a time."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

from flwr.app import Context, Message, Metadata, RecordDict
from flwr.clientapp import ClientApp, client_app
from flwr.common import serde
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.proto.recorddict_pb2 import RecordDict as WireRecords
from flwr.supercore.task_identity import TaskIdentity

from potluck.flower.chain import Blob, Chained
from potluck.flower.content import plain_size, seal, unseal
from potluck.flower.figures import figures_in
from potluck.flower.loading import RUN_ID, load
from potluck.flower.seeds import noting_seeds
from potluck.flower.uplink import Uplink
from potluck.job.recipe import CodeRecipe
from potluck.own_code.inside import raising
from potluck.sandbox.channel import Channel


def run(channel: Channel, folder: Path, online: bool) -> None:
    start = channel.receive()[0]
    host = _Host(CodeRecipe.model_validate_json(start["recipe"]), start["node_config"])
    channel.send("ready")
    while True:
        order, content = channel.receive()
        if order["kind"] == "link":
            host.published.follow(Blob(order["digest"], content))
        elif order["kind"] == "state":
            host.state = serde.recorddict_from_proto(WireRecords.FromString(content))
        else:
            try:
                fields, reply = host.answer(order, content)
            except Exception as error:
                fields, reply = {"kind": "failed", **raising.report(error, folder, online)}, b""
            channel.send("state", serde.recorddict_to_proto(host.state).SerializeToString())
            channel.send(content=reply, **fields)


class _Host:
    def __init__(self, recipe: CodeRecipe, node_config: dict[str, Any]) -> None:
        assert recipe.app
        self._run_config, self._node_config = recipe.app.config, node_config
        self.published, self.state, self._uplink = Chained(), RecordDict(), Uplink(recipe.compression)
        self._has_mods, wrap = False, client_app.make_ffn  # type: ignore[attr-defined]

        def noting_mods(function: Any, mods: list[Any]) -> Any:
            self._has_mods |= bool(mods)
            return wrap(function, mods)

        client_app.make_ffn = noting_mods  # type: ignore[attr-defined,assignment]
        with noting_seeds() as self._resets:
            self._app = load(recipe.app.client, ClientApp)

    def answer(self, order: dict[str, Any], content: bytes) -> tuple[dict[str, Any], bytes]:
        envelope, category = unseal(content), order["type"].partition(".")[0]
        published = start = {name: self.published.arrays[name] for name in envelope.holes}
        # A mod may clip, add noise or mask, and each of those needs its values to arrive as they are.
        if lossy := category == "train" and published and order["lossy"] and not self._has_mods:
            start = self._uplink.start_from(published, order["carried"])
        elif category != "evaluate":
            self._uplink.pass_on(order["carried"], order["id"])
        for reset in self._resets:
            reset()
        reply = self._call(order, envelope.filled(start))
        if reply.has_error():
            return {"kind": "reply", "samples": 0, "metrics": {}, "plain": 0}, seal(reply.error)
        samples, metrics = figures_in(reply.content, category == "evaluate")
        blob, saved = (
            self._uplink.seal(reply.content, published, order["id"], order["seed"])
            if lossy
            else (seal(reply.content), 0)
        )
        return {
            "kind": "reply",
            "samples": samples,
            "metrics": metrics,
            "plain": plain_size(blob) + saved,
        }, blob

    def _call(self, order: dict[str, Any], content: RecordDict) -> Message:
        TaskIdentity.node_id = node = order["node"]
        metadata = Metadata(
            *(RUN_ID, str(order["id"]), SUPERLINK_NODE_ID, node, "", order["group"]),
            created_at=time.time(),  # by this device's clock, which may be years off
            ttl=order["ttl"],
            message_type=order["type"],
        )
        place = {"partition-id": order["partition"], "num-partitions": order["partitions"]}
        context = Context(RUN_ID, node, {**place, **self._node_config}, self.state, dict(self._run_config))
        try:
            reply = self._app(Message(content=content, metadata=metadata), context)  # type: ignore[call-overload]
        finally:
            self.state = context.state
        if not isinstance(reply, Message):
            raise TypeError(f"the ClientApp returned {type(reply).__name__}, and not a Message")
        return reply
