"""Flower's Grid, over Potluck's devices."""

from __future__ import annotations

import threading
import time
from typing import Any, Iterable, NamedTuple

from flwr.app import Error, Message, Metadata, RecordDict
from flwr.app.metadata import validate_legacy_message_type
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode
from flwr.serverapp import Grid
from flwr.supercore.run import Run

from potluck.flower.calls import Calls
from potluck.flower.chain import Blob
from potluck.flower.content import Model, fingerprint, model_in, plain_size, seal, size_of, unseal
from potluck.flower.downlink import Downlink
from potluck.flower.loading import RUN_ID
from potluck.flower.partitions import Partitions
from potluck.flower.rounds import Rounds
from potluck.job.spec import CompressionSpec

_ERRORS = {
    "failed": ErrorCode.CLIENT_APP_RAISED_EXCEPTION,
    "declined": ErrorCode.CLIENT_APP_CRASHED,
    "expired": ErrorCode.MESSAGE_UNAVAILABLE,
}
_NO_MODEL = Model("", {})


class _Sent(NamedTuple):
    metadata: Metadata
    model: Model | None  # of a message to train


class FleetGrid(Grid):
    def __init__(self, calls: Calls, compression: CompressionSpec) -> None:
        self._calls, self._downlink, self._rounds = calls, Downlink(compression), Rounds()
        self._run, self._lock = Run.create_empty(RUN_ID), threading.RLock()
        self._partitions = Partitions()
        self._sent: dict[str, _Sent] = {}  # those whose reply it has not had
        self._strays = 0

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> list[int]:
        nodes = self._calls.ask("nodes")[0]["nodes"]
        with self._lock:
            self._partitions.add(nodes)
        return [node for node, _ in nodes]

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        messages = list(messages)
        with self._lock:
            known = [message for message in messages if message.metadata.dst_node_id in self._partitions]
            numbers = iter(self._push(known) if known else ())
            names = []
            for message in messages:
                if message.metadata.dst_node_id in self._partitions:
                    name, model = next(numbers)
                else:
                    self._strays += 1
                    name, model = f"stray-{self._strays}", None
                message.metadata.__dict__["_message_id"] = name
                self._sent[name] = _Sent(message.metadata, model)
                names.append(name)
        return names

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return self._collect(message_ids, 0.0)

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        """In the order of the messages, so that the order of arrival changes no bit of a sum."""
        names = self.push_messages(messages)
        replies = self._collect(names, timeout)
        with self._lock:
            for name in names:
                self._sent.pop(name, None)
        return replies

    def _push(self, messages: list[Message]) -> list[tuple[str, Model | None]]:
        # A legacy strategy asks the first node for a model, and only then waits for the others.
        if not all(validate_legacy_message_type(message.metadata.message_type) for message in messages):
            self._partitions.fix_count()
        kinds = [(id(m.content), m.metadata.message_type.partition(".")[0]) for m in messages]
        contents = {kind: message.content for kind, message in zip(kinds, messages)}
        models = {k: model_in(c) if k[1] in ("train", "evaluate") else _NO_MODEL for k, c in contents.items()}
        hashes = {kind: model.hash for kind, model in models.items() if model.arrays}
        self._downlink.lossy &= len(set(hashes.values())) < 2
        blobs: dict[str, bytes] = {}
        packed = {
            kind: self._pack(contents[kind], models[kind], hashes.get(kind), blobs) for kind in contents
        }
        orders = [
            {
                **packed[kind],
                "node": message.metadata.dst_node_id,
                "type": message.metadata.message_type,
                "group": message.metadata.group_id,
                "ttl": message.metadata.ttl,
                "round": self._rounds.of(message, not (self._sent or place)),
                **self._partitions.of(message.metadata.dst_node_id),
            }
            for place, (kind, message) in enumerate(zip(kinds, messages))
        ]
        alone = threading.current_thread() is threading.main_thread()
        while "missing" in (answer := self._calls.ask("push", messages=orders, in_order=alone)[0]):
            for digest in answer["missing"]:
                self._calls.ask("blob", blobs[digest])
        return [(str(n), models[k] if k[1] == "train" else None) for n, k in zip(answer["numbers"], kinds)]

    def _pack(
        self, content: RecordDict, model: Model, hash_: str | None, blobs: dict[str, bytes]
    ) -> dict[str, Any]:
        holes = self._downlink.publish(model, hash_) if hash_ else {}
        envelope, chain = Blob.of(seal(content, model.record, holes)), self._downlink.chain if holes else []
        blobs.update([envelope, *chain])
        return {
            "fingerprint": fingerprint(content, model),
            "blobs": [(blob.digest, len(blob.content)) for blob in (envelope, *chain)],
            "plain": plain_size(envelope.content) + size_of(holes),
            "lossy": self._downlink.lossy,
        }

    def _collect(self, names: Iterable[str], timeout: float | None) -> list[Message]:
        wanted = set(names)
        with self._lock:
            awaited = [name for name in self._sent if name in wanted]
        numbers = [int(name) for name in awaited if name.isdigit()]
        ended = set(self._calls.ask("wait", numbers=numbers, timeout=timeout)[0]["ended"] if numbers else ())
        return [self._reply(name) for name in awaited if not name.isdigit() or int(name) in ended]

    def _reply(self, name: str) -> Message:
        with self._lock:
            asked, model = self._sent.pop(name)
        body: RecordDict | Error = Error(ErrorCode.NODE_UNAVAILABLE, "there is no such node")
        if name.isdigit():
            answer, blob = self._calls.ask("reply", number=int(name))
            if answer["outcome"] == "accepted":
                body = self._opened(blob, model)
            else:
                body = Error(_ERRORS.get(answer["outcome"], ErrorCode.NODE_UNAVAILABLE), answer["reason"])
        metadata = Metadata(
            *(RUN_ID, f"reply-{name}", asked.dst_node_id, SUPERLINK_NODE_ID, name, asked.group_id),
            created_at=time.time(),
            ttl=asked.ttl,
            message_type=asked.message_type,
        )
        reply: Message = Message(body, metadata=metadata)  # type: ignore[call-overload]
        return reply

    def _opened(self, blob: bytes, model: Model | None) -> RecordDict | Error:
        try:
            if isinstance((envelope := unseal(blob)).body, Error):
                return envelope.body
            with self._lock:
                return envelope.filled(self._downlink.received(envelope, model) if model else {})
        except Exception:  # a device can send any bytes, and many libraries have a hand in reading them
            return Error(ErrorCode.UNKNOWN, "the reply cannot be read")
