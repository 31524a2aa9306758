"""Keeps a ServerApp running for each Flower app that has not ended, and keeps what it leaves."""

import asyncio
import contextlib
import functools
import shutil
import threading
from pathlib import Path

from coordinator.apps.folder import Folder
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
from potluck.files import delete, hash_file, named_like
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
        home: Path,
    ) -> None:
        self._driver, self._registry, self._store, self._storage = driver, registry, store, storage
        self._models, self._home = models, home
        self._emptying = threading.Lock()
        self._tasks: dict[str, asyncio.Task[None]] = {}

    async def run(self) -> None:
        self._home.mkdir(exist_ok=True)
        for left in named_like(self._home, "[0-9a-f]{64}"):
            await self._storage.insist(functools.partial(self._put_away, Folder(left)))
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
        if output := await asyncio.to_thread(Folder(self._home / job).log.read):
            return output
        digest = await asyncio.to_thread(self._registry.apps.result, job, "log")
        return await asyncio.to_thread(lambda: self._store.path(digest).read_bytes()) if digest else b""

    async def pack_files(self, job: str, archive: Path) -> None:
        def pack() -> None:
            with self._emptying:
                if (folder := Folder(self._home / job)).caught_up.exists():
                    folder.pack_written(archive)
                elif digest := self._registry.apps.result(job, "files"):
                    shutil.copyfile(self._store.path(digest), archive)
                else:
                    raise PotluckError("the app has not run, so it has written no files.")

        await asyncio.to_thread(pack)

    def _may_run(self, job: Job) -> bool:
        """One that was allowed when it was submitted, and is not now, has been paused."""
        return not shortfall_for(job.rules.features, self._models.trust)

    async def _attend(self, job: Job) -> None:
        if not (run := self._models.states.runs.get(job.id)):
            return
        folder = Folder(self._home / job.id)
        process = ServerProcess(run, self._models.trust, folder, self._home / "environments")
        serving, over = (
            asyncio.create_task(self._serve(job, run, process, folder)),
            asyncio.create_task(self._over(job)),
        )
        try:
            await asyncio.wait([serving, over], return_when=asyncio.FIRST_COMPLETED)
            process.stop()
            if not serving.done():  # it must not mark the folder as caught up while that is emptied
                serving.cancel()
                await asyncio.wait([serving])
            try:
                # First, so that whoever sees that the job has finished finds its files.
                await self._storage.insist(lambda: self._put_away(folder))
                if not over.done():
                    self._driver.post(serving.result())
            except Exception as error:
                await self._driver.fail(job.id, error)
            await over
        finally:
            serving.cancel()
            over.cancel()
            process.stop()

    async def _over(self, job: Job) -> None:
        while self._driver.view.jobs.get(job.id) is job:
            await self._driver.next_turn()

    async def _serve(self, job: Job, run: Run, process: ServerProcess, folder: Folder) -> events.AppEnded:
        recipe = run.code
        assert recipe
        await self._storage.insist(lambda: folder.path.mkdir(exist_ok=True))
        shipped = await self._storage.insist(lambda: [self._store.path(one.sha256) for one in recipe.shipped])
        rows = await self._storage.insist(lambda: self._registry.apps.journal(job.id))
        journal = Journal((row.id, Message(**row.message), row.answers) for row in rows if row.message)
        del rows
        grid = Grid(job, journal, self._driver, self._registry, self._store, self._storage)

        def note_progress() -> None:
            if not (journal.replaying or folder.caught_up.exists()):
                with contextlib.suppress(OSError):
                    folder.caught_up.touch()

        async def respond(call: Call) -> None:
            fields, content = await grid.answer(*call)
            note_progress()
            await asyncio.to_thread(
                process.answer, content, call=call[0]["call"], replaying=journal.replaying, **fields
            )

        try:
            with contextlib.closing(grid):
                async with asyncio.TaskGroup() as group:
                    pending: set[asyncio.Task[None]] = set()
                    async for call in process.calls(shipped):
                        pending.add(task := group.create_task(respond(call)))
                        task.add_done_callback(pending.discard)
                    for task in pending:
                        task.cancel()
        except ExceptionGroup as errors:
            note_progress()
            if not (isinstance(error := errors.exceptions[0], PotluckError) and error.code in _OF_THE_APP):
                raise error from None
            cause = str(error).replace("the script", "the ServerApp", 1)
            return events.AppEnded(job.id, 0, f"{cause}. `coordinator logs {job.id[:8]}` has its output.")
        journal.check_whole()
        await self._storage.insist(folder.caught_up.touch)
        return events.AppEnded(job.id, grid.rounds)

    def _put_away(self, folder: Folder) -> None:
        """The files of a replay that has not caught up would take the place of later ones."""
        with self._emptying, self._store.holding() as hold:
            blobs = {"log": hold.put(output).digest} if (output := folder.log.read()) else {}
            if folder.caught_up.exists():
                folder.pack_written(archive := self._models.scratch / f"files-{folder.path.name}")
                blobs["files"] = hold.adopt(archive, hash_file(archive)).digest
            self._registry.apps.keep_results(folder.path.name, blobs)
            folder.caught_up.unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                delete(folder.path)
