"""The assignments that this device holds, from arrival to acknowledged upload."""

from __future__ import annotations

import asyncio
import logging
from typing import Any, Coroutine, Sequence

from edge_agent.disclosure import told_openly
from edge_agent.link.connection import AssignmentEndedError, Connection
from edge_agent.link.transfers import Transfers
from edge_agent.traffic.meter import Meter
from edge_agent.work.outbox import Outbox
from edge_agent.work.progress import Work
from edge_agent.work.slot import Slot
from edge_agent.work.sums import Sums
from potluck.errors import Code, PotluckError, in_plain_words
from potluck.job.quantities import FEWEST_MACHINES
from potluck.privacy.accounting import shown_epsilon
from potluck.secure.vectors import Residues, form_of
from potluck.text import printable
from potluck.transport.failures import failure_of
from potluck.units import count, format_duration, format_size
from protos.v1.device_pb2 import Assignment, Failure, Outcome, UploadHeader

log = logging.getLogger(__name__)


class Assignments:
    def __init__(
        self, slots: Sequence[Slot], outbox: Outbox, connection: Connection, meter: Meter, sums: Sums
    ) -> None:
        self._slots, self._outbox, self._connection, self._meter = slots, outbox, connection, meter
        self._sums = sums
        self._withdrawn: set[int] = set()
        self.held: dict[int, Work] = {}
        self._tasks: dict[int, asyncio.Future[None]] = {}
        self.accepted = 0
        for header in outbox.recover():
            work = Work("work from before the restart", begun=True)
            self._start(header.assignment, work, self._upload(header, work, resume=True))

    def accept(self, assignment: Assignment) -> None:
        if assignment.id not in self.held:
            work = Work(f"{printable(assignment.job_name, 100)}, round {assignment.round}")
            self._start(assignment.id, work, self._carry_out(assignment, work))

    def hurry(self, assignment: int) -> None:
        if assignment in self.held:
            self.held[assignment].hurried = True

    def wind_down(self) -> None:
        """Training ends after its current step, and is handed in. Work that has not begun goes back."""
        for number, work in self.held.items():
            if not work.begun:
                self._withdraw(number)
            work.hurried = True

    def drop(self, finished_too: bool) -> None:
        """Work goes back, however far it has come."""
        for number, work in self.held.items():
            if finished_too or not (work.moving == "up" or work.moved["up"]):
                self._withdraw(number)

    def _withdraw(self, number: int) -> None:
        if number not in self._withdrawn:
            self._withdrawn.add(number)
            self._tasks[number].cancel()
            self._outbox.wanted.discard(number)
            failure = Failure(assignment=number, kind=Failure.KIND_WITHDRAWN, code=Code.RESTING.value)
            self._connection.report(failure)

    def end(self, outcome: Outcome) -> None:
        if outcome.outcome in ("rejected", "expired", "lost"):
            log.warning("an update was %s: %s", outcome.outcome, printable(outcome.reason))
        elif outcome.assignment in self.held and outcome.outcome != "accepted":
            log.info("%s: stopped, since %s", self.held[outcome.assignment].title, printable(outcome.reason))
        if outcome.outcome == "accepted":
            self.accepted += 1
        if outcome.assignment in self._tasks:
            self._tasks[outcome.assignment].cancel()
        self._outbox.wanted.discard(outcome.assignment)

    async def stop(self) -> None:
        """What is in the outbox stays there for the next run."""
        tasks = list(self._tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _start(self, number: int, work: Work, steps: Coroutine[Any, Any, None]) -> None:
        def finished(task: asyncio.Future[None]) -> None:
            del self.held[number], self._tasks[number]
            self._withdrawn.discard(number)
            if task.cancelled():
                return
            error = task.exception()
            self._outbox.wanted.discard(number)
            if error and not isinstance(error, AssignmentEndedError):
                unexpected = not isinstance(error, (PotluckError, OSError))
                log.warning(
                    "%s: %s", work.title, in_plain_words(error), exc_info=error if unexpected else None
                )
                failure = failure_of(error)
                if failure.code.startswith("script_"):
                    log.info("`edge-agent logs` shows what the script printed")
                failure.assignment = number
                self._connection.report(failure)

        self._outbox.wanted.add(number)
        self.held[number], self._tasks[number] = work, asyncio.ensure_future(steps)
        self._tasks[number].add_done_callback(finished)

    def _transfers(self, number: int, work: Work) -> Transfers:
        return Transfers(
            self._connection,
            self._meter,
            number,
            work.advance,
            lambda trouble: work.begin(f"waiting: {trouble}"),
        )

    async def _carry_out(self, assignment: Assignment, work: Work) -> None:
        transfers, output = self._transfers(assignment.id, work), self._outbox.update(assignment.id)
        report = await self._slots[assignment.slot].train(assignment, work, transfers, output)
        assert work.recipe
        header = await asyncio.get_running_loop().run_in_executor(
            None, self._outbox.seal, assignment.id, told_openly(report, work.recipe), work.values is None
        )
        size = (
            Residues.packed_size(form_of(work.values), FEWEST_MACHINES) if work.values else header.update.size
        )
        if assignment.HasField("message"):
            log.info(
                "%s: answered a message (%s) in %s; the reply is %s",
                *(work.title, printable(assignment.message.type, 60), format_duration(report.train_seconds)),
                format_size(header.update.size),
            )
        elif not assignment.round:
            log.info("%s: the script has built the first model", work.title)
        elif assignment.evaluate_only:
            log.info(
                "%s: scored the model on %s", work.title, count(report.holdout.samples, "held-out sample")
            )
        else:
            result = f"loss {report.train_loss:.4g}"
            if report.HasField("epsilon"):
                result = f"epsilon {shown_epsilon(report.epsilon)} so far"
            log.info(
                "%s: trained on %s in %s, %s; the update is %s",
                *(work.title, count(report.trained, "sample"), format_duration(report.train_seconds)),
                *(result, format_size(size)),
            )
        if (values := work.values) is None:
            await self._upload(header, work, resume=False)
            return
        with self._sums.offering(assignment.id, lambda _: values):
            await self._upload(header, work, resume=False)
            work.begin("in the secure sum", moving="up")
            await asyncio.Event().wait()  # its outcome ends this

    async def _upload(self, header: UploadHeader, work: Work, resume: bool) -> None:
        work.begin("uploading", header.update.size, "up")
        await self._transfers(header.assignment, work).upload(
            header, self._outbox.update(header.assignment), resume
        )
