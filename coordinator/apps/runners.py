"""Keeps a ServerApp running for each Flower app that has not ended, and keeps what it leaves."""

import asyncio
import contextlib
import secrets
import shutil
from pathlib import Path

from coordinator.apps.grid import Grid
from coordinator.apps.journal import Journal
from coordinator.apps.server_process import Call, ServerProcess
from coordinator.driver.loop import Driver
from coordinator.jobs.models import Models
from coordinator.jobs.run import Run
from coordinator.registry import Registry
from coordinator.rounds import events
from coordinator.rounds.state import Job, Message
from coordinator.storage.blobs import Store
from coordinator.storage.outages import Storage
from potluck.errors import Code, PotluckError
from potluck.files import hash_file
from potluck.own_code.consent import shortfall_for

_OF_THE_APP = (Code.SCRIPT_RAISED, Code.SCRIPT_OFFLINE, Code.SCRIPT_EXITED)


class Runners:
    def __init__(
        self,
        driver: Driver,
        registry: Registry,
        store: Store,
        storage: Storage,
        models: Models,
        environments: Path,
    ) -> None:
        self._driver, self._registry, self._store, self._storage = driver, registry, store, storage
        self._models, self._environments = models, environments
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._processes: dict[str, ServerProcess] = {}

    async def run(self) -> None:
        try:
            while True:
                self._tasks = {job: task for job, task in self._tasks.items() if not task.done()}
                for job in self._driver.view.jobs.values():
                    if job.rules.app and job.id not in self._tasks and self._may_run(job):
                        self._tasks[job.id] = asyncio.create_task(self._attend(job))
                await self._driver.next_turn(1.0)
        finally:
            for task in self._tasks.values():
                task.cancel()

    async def log(self, job: str) -> bytes:
        if process := self._processes.get(job):
            return bytes(process.output)
        digest = await asyncio.to_thread(self._registry.apps.result, job, "log")
        return await asyncio.to_thread(lambda: self._store.path(digest).read_bytes()) if digest else b""

    async def pack_files(self, job: str, archive: Path) -> None:
        if process := self._processes.get(job):
            await asyncio.to_thread(process.pack_files, archive)
        elif digest := await asyncio.to_thread(self._registry.apps.result, job, "files"):
            await asyncio.to_thread(lambda: shutil.copyfile(self._store.path(digest), archive))
        else:
            raise PotluckError("the app has not run, so it has written no files.")

    def _may_run(self, job: Job) -> bool:
        """One that was allowed when it was submitted, and is not now, has been paused."""
        return not shortfall_for(job.rules.features, self._models.trust)

    async def _attend(self, job: Job) -> None:
        if not (run := self._models.states.runs.get(job.id)):
            return
        assert run.code
        folder = self._models.scratch / f"app-{secrets.token_hex(8)}"
        process = ServerProcess(run.code, self._models.trust, folder, self._environments)
        self._processes[job.id] = process
        serving, over = (
            asyncio.create_task(self._serve(job, run, process)),
            asyncio.create_task(self._over(job)),
        )
        try:
            await asyncio.wait([serving, over], return_when=asyncio.FIRST_COMPLETED)
            process.stop()
            try:
                # First, so that whoever sees that the job has finished finds its files.
                await self._storage.insist(lambda: self._keep_results(job.id, process, folder))
                if not over.done():
                    self._driver.post(serving.result())
            except Exception as error:
                await self._driver.fail(job.id, error)
            await over
        finally:
            serving.cancel()
            over.cancel()
            process.stop()
            del self._processes[job.id]
        await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)

    async def _over(self, job: Job) -> None:
        while self._driver.view.jobs.get(job.id) is job:
            await self._driver.next_turn()

    async def _serve(self, job: Job, run: Run, process: ServerProcess) -> events.AppEnded:
        recipe = run.code
        assert recipe
        bundle = await self._storage.insist(lambda: self._store.path(recipe.bundle.sha256))
        rows = await self._storage.insist(lambda: self._registry.apps.journal(job.id))
        journal = Journal((row.id, Message(**row.message), row.answers) for row in rows if row.message)
        del rows
        grid = Grid(job, journal, self._driver, self._registry, self._store, self._storage)

        async def respond(call: Call) -> None:
            fields, content = await grid.answer(*call)
            await asyncio.to_thread(
                process.answer, content, call=call[0]["call"], replaying=journal.replaying, **fields
            )

        try:
            with contextlib.closing(grid):
                async with asyncio.TaskGroup() as group:
                    pending: set[asyncio.Task[None]] = set()
                    async for call in process.calls(bundle):
                        pending.add(task := group.create_task(respond(call)))
                        task.add_done_callback(pending.discard)
                    for task in pending:
                        task.cancel()
        except ExceptionGroup as errors:
            if not (isinstance(error := errors.exceptions[0], PotluckError) and error.code in _OF_THE_APP):
                raise error from None
            cause = str(error).replace("the script", "the ServerApp", 1)
            return events.AppEnded(job.id, 0, f"{cause}. `coordinator logs {job.id[:8]}` has its output.")
        journal.check_whole()
        return events.AppEnded(job.id, grid.rounds)

    def _keep_results(self, job: str, process: ServerProcess, folder: Path) -> None:
        process.pack_files(archive := folder.with_suffix(".tar"))
        with self._store.holding() as hold:
            files, log = hold.adopt(archive, hash_file(archive)), hold.put(bytes(process.output))
            self._registry.apps.keep_results(job, {"files": files.digest, "log": log.digest})
