"""What a secure job does in place of reading its devices' updates and surveys one by one."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

from coordinator.driver.scores import summed_columns
from coordinator.driver.sums import Summed, Sums, Traffic
from coordinator.jobs.model_states import ModelStates, Step
from coordinator.jobs.run import Run
from coordinator.registry import Registry
from coordinator.registry.tables import AssignmentRow, CheckpointRow, JobRow
from coordinator.rounds import events
from coordinator.storage.blobs import Hold
from potluck.data import merging
from potluck.data.survey import Survey
from potluck.errors import MalformedError, PotluckError
from potluck.job.quantities import FEWEST_MACHINES
from potluck.secure import surveys
from potluck.secure.collector import TooFewError
from potluck.secure.figures import common_form, has_scores, report_of
from potluck.secure.vectors import form_from_wire, form_of
from potluck.transport.protocol import MESSAGE_BYTES
from protos.v1.device_pb2 import SumForm

log = logging.getLogger(__name__)

_RETRY_SECONDS = 5.0


class SecureRounds:
    def __init__(self, sums: Sums, registry: Registry, states: ModelStates) -> None:
        self._sums, self._registry, self._states = sums, registry, states

    async def survey(
        self, outlines: Mapping[str, Survey], subject: int, job: JobRow
    ) -> tuple[list[Survey], int]:
        """One, with the number of devices that it is of; or none, if too few of them remain."""
        template = merging.merge(list(outlines.values()), notices := list[str]())
        if len((text := template.model_dump_json(exclude_defaults=True)).encode()) > MESSAGE_BYTES - 1000:
            raise PotluckError(
                "the devices' data has too many columns or categories. Name some in [data] ignore."
            )
        alike = [
            device for device, one in outlines.items() if merging.form_of(one) == merging.form_of(template)
        ]
        if len(alike) < FEWEST_MACHINES:
            raise PotluckError(
                f"the devices' data differs in kind, shape or labels, and no {FEWEST_MACHINES} are alike. "
                "Ask the volunteers what `edge-agent inspect` shows."
            )
        form = form_of(await asyncio.to_thread(surveys.sums_of, template, template))
        try:
            total, devices = await self._sums.run(form, dict.fromkeys(alike, subject), Traffic(), text)
            survey = surveys.filled(template, total, len(devices))
        except (TooFewError, MalformedError) as error:
            log.warning("%s: the devices are asked again what their data holds: %s", job.name, error)
            await asyncio.sleep(_RETRY_SECONDS)
            return [], 0
        job.notices = [*job.notices, *notices]
        return [survey], len(devices)

    async def step(
        self, run: Run, last: CheckpointRow, rows: Sequence[AssignmentRow], hold: Hold
    ) -> tuple[events.Aggregated, Step | None]:
        """Of a round, or of the scoring after the last."""
        recipe = run.at(last.version + 1).prepared.recipe
        fewest = run.rules.fewest_scorers if rows[0].evaluate_only else run.rules.min_updates
        try:
            summed, scorers = await self._sum(rows, fewest, hold)
            counted = [row for row in rows if row.device_id in summed.devices]
            report, weight = report_of(summed.total, len(counted), recipe)
            scoring = [row for row in counted if row.device_id in scorers]
            scores = await asyncio.to_thread(summed_columns, run.spec, recipe, report.holdout, scoring)
            step = Step({})
            if not rows[0].evaluate_only:
                step = await self._states.step_by_sum(
                    run, last, summed.total, len(counted), report, weight, hold
                )
        except TooFewError as error:
            return events.Aggregated(run.id, stepped=False, given_up=str(error)), None
        except MalformedError as error:
            return events.Aggregated(run.id, stepped=False, given_up=str(error), absurd=True), None
        dropped = frozenset(row.id for row in rows) - {row.id for row in counted}
        return events.Aggregated(run.id, dropped=dropped), replace(
            step, trained=report.trained, scores=scores
        )

    async def _sum(self, rows: Sequence[AssignmentRow], fewest: int, hold: Hold) -> tuple[Summed, set[str]]:
        """With the devices that have scores for it."""

        def read() -> list[SumForm]:
            return [SumForm.FromString(hold.store.path(str(row.update_blob)).read_bytes()) for row in rows]

        forms = [form_from_wire(wire) for wire in await asyncio.to_thread(read)]
        form, traffic = common_form(forms), Traffic()
        subjects, scorers = dict[str, int](), set[str]()
        for row, own in zip(rows, forms, strict=True):
            if form.items() <= own.items() or (own.items() <= form.items() and not has_scores(own)):
                subjects[row.device_id] = row.id
                scorers.update([row.device_id] * (has_scores(form) and has_scores(own)))
        summed = await self._sums.run(form, subjects, traffic, scorers=scorers, fewest=fewest)
        moved = [
            {
                "id": row.id,
                "bytes_up": row.bytes_up + traffic.up[row.device_id],
                "bytes_down": row.bytes_down + traffic.down[row.device_id],
            }
            for row in rows
        ]
        await asyncio.to_thread(self._registry.assignments.change, moved)
        return summed, scorers
