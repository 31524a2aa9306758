"""Passes messages to a Flower app's ClientApp, which stays running between them, and keeps its state."""

from __future__ import annotations

import contextlib
import json
import time
from pathlib import Path
from typing import Callable

from potluck.errors import Code, PotluckError
from potluck.files import delete, named_like, write_file
from potluck.job.flower_app import LARGEST_MESSAGE
from potluck.job.recipe import CodeRecipe
from potluck.own_code.endings import MISTAKES
from potluck.own_code.process import Process
from protos.v1.device_pb2 import Report
from protos.v1.worker_pb2 import Load, Places, Replica, Train


class AppTrainer:
    def __init__(self, recipe: CodeRecipe, load: Load, start: Callable[[CodeRecipe, Load], Process]) -> None:
        self._start, self._places = start, Places()
        self._process: Process | None = None
        self._state: Path | None = None  # the file of the state that the app has
        self._last = 0  # the assignment that it has answered last
        self.described = Replica()
        self.load(recipe, load)

    def load(self, recipe: CodeRecipe, load: Load) -> None:
        """Before each message. The app starts again if it has ended, or its data is another."""
        if self._process and self._process.running and load.places == self._places:
            return
        self.close()
        self._places, self._process = load.places, self._start(recipe, load)
        with self._process.talking():
            self._process.channel.send(
                "app", recipe=recipe.dump(), node_config=json.loads(load.places.node_config)
            )
            self._process.receive()
        self._process.watchdog.suspend()

    def run(self, task: Train) -> Report:
        assert self._process
        process, assignment, message = self._process, task.assignment, task.assignment.message
        links, content = (
            [(Path(p).name, Path(p).read_bytes()) for p in task.links],
            Path(task.content).read_bytes(),
        )
        saved = self._saved_before(assignment.id, message.after)
        state = saved.read_bytes() if saved else b""
        process.watchdog.resume()
        with process.talking():
            if saved != self._state or assignment.id <= self._last:
                process.channel.send("state", state)
            for digest, link in links:
                process.channel.send("link", link, digest=digest)
                self.described = Replica(hash=bytes.fromhex(digest))
            fields = "type", "group", "ttl", "node", "partition", "partitions", "lossy"
            order = {"id": assignment.id, "seed": assignment.seed, "carried": assignment.residual_from}
            process.channel.send(
                "message", content, **order, **{key: getattr(message, key) for key in fields}
            )
            started, self._last = time.monotonic(), assignment.id
            after = process.receive(LARGEST_MESSAGE)[1]
            answer, reply = process.receive(LARGEST_MESSAGE)
            error = process.error_in(answer) if answer["kind"] == "failed" else None
            report = Report(train_seconds=time.monotonic() - started, plain_bytes=answer.get("plain"))
            report.holdout.samples = answer.get("samples", 0)
            report.holdout.metrics.update(answer.get("metrics", {}))
        process.watchdog.suspend()
        self._state = (
            Path(self._places.record) / f"state-{assignment.id}"
        )  # until it is written, none matches
        if after == state:
            self._state = saved
        else:
            write_file(self._state, after, private=True)
        if error := error or process.watchdog.overfull():
            raise error
        write_file(Path(task.output), reply, durable=False)
        return report

    def close(self) -> None:
        if self._process:
            self._process.close()
            with contextlib.suppress(OSError):
                delete(Path(self._places.running))
        self._process, self._state, self.described = None, None, Replica()

    def _saved_before(self, assignment: int, after: int) -> Path | None:
        """A message that comes twice, after both sides have crashed, meets the same state twice."""
        files = {int(path.name[6:]): path for path in named_like(Path(self._places.record), "state-[0-9]+")}
        *older, newest = 0, *sorted(files.keys() - {assignment})
        if newest > after:
            raise PotluckError(MISTAKES[Code.STATE_AHEAD], Code.STATE_AHEAD)
        for number in older[1:-1]:
            files[number].unlink()
        return files.get(newest)
