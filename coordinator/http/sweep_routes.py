"""/v1/sweeps."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path

from coordinator.components import Components
from coordinator.http.views import JobSummary, View
from coordinator.registry.tables import JobRow, MemberRow, SweepRow
from coordinator.states import JobState
from coordinator.steering.sweeps import SweepPlan


class SweepSummary(View):
    id: str
    name: str
    state: JobState
    max_parallel: int
    created_at: float


class MemberView(View):
    name: str
    id: str | None  # null while it has no job
    point: dict[str, Any]
    state: str  # a job's, or "planned" or "refused"
    reason: str


class SweepStatus(SweepSummary):
    members: list[MemberView]


def sweep_routes(components: Components) -> APIRouter:
    router, sweeps = APIRouter(tags=["sweeps"]), components.registry.sweeps

    def find(sweep: Annotated[str, Path(description="An id, or a name.")]) -> SweepRow:
        return sweeps.find(sweep)

    Sweep = Annotated[SweepRow, Depends(find)]

    def view(sweep: SweepRow, member: MemberRow, row: JobRow | None) -> MemberView:
        job = JobSummary.of(row, components) if row and row.state != JobState.DELETED else None
        if job:
            state, reason = str(job.state), job.reason
        elif row:
            state, reason = row.state, "deleted by the owner"
        elif member.refusal:
            state, reason = "refused", member.refusal
        else:
            state, reason = "planned" if sweep.state == JobState.RUNNING else sweep.state, "it has not begun"
        name = member.submission["settings"].get("name", "job")
        return MemberView(
            name=name, id=job.id if job else None, point=member.point, state=state, reason=reason
        )

    @router.post("/sweeps", status_code=201)
    async def submit(plan: SweepPlan) -> SweepStatus:
        """Its jobs are submitted as their turns come."""
        return await status(await components.sweeps.add(plan))

    @router.get("/sweeps")
    def listed() -> list[SweepSummary]:
        return [SweepSummary.model_validate(row) for row in sweeps.all()]

    @router.get("/sweeps/{sweep}")
    async def status(sweep: Sweep) -> SweepStatus:
        members = [view(sweep, *pair) for pair in await asyncio.to_thread(sweeps.members, sweep.id)]
        return SweepStatus(**dict(SweepSummary.model_validate(sweep)), members=members)

    @router.post("/sweeps/{sweep}/cancel")
    async def cancel(sweep: Sweep) -> SweepStatus:
        await components.sweeps.cancel(sweep.id)
        return await status(await asyncio.to_thread(sweeps.find, sweep.id))

    return router
