"""This device's part in secure sums. What it has to add is held in memory, and goes into one sum at most."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import logging
from typing import AsyncIterator, Callable, Iterator

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from edge_agent.link.connection import AssignmentEndedError, Connection
from edge_agent.link.session import Session
from edge_agent.threads import in_daemon_thread
from edge_agent.traffic.meter import PACKET_BYTES, Meter
from potluck.errors import PotluckError
from potluck.secure.member import Member
from potluck.secure.vectors import Vector
from potluck.transport.protocol import CHUNK_BYTES
from protos.v1.device_pb2 import AnswerSumRequest, SumQuestion

log = logging.getLogger(__name__)

Values = Callable[[str], Vector]  # given the template, if the sum has one


class Sums:
    def __init__(self, identity: Ed25519PrivateKey, connection: Connection, meter: Meter) -> None:
        self._identity, self._connection, self._meter = identity, connection, meter
        self._offered: dict[int, Values] = {}
        self._members: dict[int, tuple[bytes, Member]] = {}  # by subject, with the sum's id
        self.questions: asyncio.Queue[SumQuestion] = asyncio.Queue()

    @contextlib.contextmanager
    def offering(self, subject: int, values: Values) -> Iterator[None]:
        self._offered[subject] = values
        try:
            yield
        finally:
            self._offered.pop(subject, None)
            self._members.pop(subject, None)

    async def run(self) -> None:
        """Questions are taken one at a time, so two sums cannot race for the same values."""
        sending: set[asyncio.Task[None]] = set()
        try:
            while True:
                question = await self.questions.get()
                sending.add(task := asyncio.ensure_future(self._send(question, await self._answer(question))))
                task.add_done_callback(sending.discard)
        finally:
            for task in sending:
                task.cancel()

    async def _answer(self, question: SumQuestion) -> bytes | None:
        """None takes no part."""
        subject = next((key for key, (id_, _) in self._members.items() if id_ == question.sum), None)
        try:
            if subject is None and (values := self._offered.get(question.begin.subject)):
                vector = await in_daemon_thread(functools.partial(values, question.begin.template))
                if (subject := question.begin.subject) in self._offered:
                    self._members[subject] = question.sum, Member(self._identity, vector)
            if subject is None or subject not in self._members:
                return None
            member = self._members[subject][1]
            answer = await in_daemon_thread(functools.partial(member.answer, question))
        except (PotluckError, ValueError) as error:
            log.warning("this device refuses to go on with the coordinator's secure sum: %s", error)
            return None
        if member.has_sent_values:  # two sums of nearly the same devices would differ by one device's values
            self._offered.pop(subject, None)
        return answer if subject in self._members else None

    async def _send(self, question: SumQuestion, answer: bytes | None) -> None:
        content, step = answer or b"", question.WhichOneof("step")

        async def chunks() -> AsyncIterator[AnswerSumRequest]:
            request = AnswerSumRequest(sum=question.sum, step=step, size=len(content), refused=answer is None)
            sent = 0
            while request.sum or sent < len(content):
                request.chunk = content[sent : sent + self._meter.piece("up", CHUNK_BYTES)]
                sent += len(request.chunk)
                await asyncio.sleep(self._meter.wait_for("up", len(request.chunk)))
                self._meter.count("up", PACKET_BYTES + request.ByteSize())
                yield request
                request = AnswerSumRequest()

        async def send(session: Session) -> None:
            await session.stub.AnswerSum(chunks(), metadata=session.metadata)

        with contextlib.suppress(AssignmentEndedError, PotluckError):  # then the sum goes on without us
            await self._connection.call(send, lambda _: None)
