"""A round of a Flower app, as far as its messages show it."""

import statistics
import time
from collections.abc import Sequence

from coordinator.driver.scores import script_columns
from coordinator.jobs.run import Run
from coordinator.registry.tables import AssignmentRow, RoundRow
from coordinator.rounds.state import Message
from coordinator.states import Outcome


def round_of(run: Run, number: int, rows: Sequence[AssignmentRow]) -> RoundRow:
    messages = {row.id: Message(**row.message) for row in rows if row.message}
    accepted = [row for row in rows if row.outcome == Outcome.ACCEPTED]
    work = [row for row in accepted if messages[row.id].is_work]
    losses = [row for row in work if "loss" in (row.holdout_metrics or {})]
    scores = list(
        {row.device_id: row for row in accepted if row.evaluate_only and row.holdout_metrics}.values()
    )
    return RoundRow(
        job_id=run.id,
        number=number,
        devices=len({row.device_id for row in work or accepted}),
        samples=sum(row.trained for row in work),
        train_loss=statistics.fmean([r.train_loss for r in losses], [r.trained or 1 for r in losses])
        if losses
        else None,
        score_due=False,
        bytes_up=sum(row.bytes_up for row in rows),
        bytes_down=sum(row.bytes_down for row in rows),
        bytes_data=sum(row.bytes_data for row in rows),
        bytes_uncompressed=sum(messages[row.id].plain + (row.plain_bytes or 0) for row in accepted),
        seconds=max(0.0, time.time() - min((row.issued_at for row in rows), default=time.time())),
        **(script_columns(run.spec, scores) if scores else {}),
    )
