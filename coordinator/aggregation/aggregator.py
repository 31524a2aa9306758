"""Answers the server, in the process that holds one job's model."""

import traceback
from pathlib import Path

from coordinator.aggregation.arrival import measure
from coordinator.aggregation.messages import Reply, Request
from coordinator.aggregation.step import ModelState
from potluck.allocator import give_back_freed_memory
from potluck.errors import Code, PassingError, PotluckError, first_line
from protos.v1.worker_pb2 import WorkerReply, WorkerRequest


class Aggregator:
    def __init__(self) -> None:
        self._state: ModelState | None = None

    def handle(self, request: WorkerRequest) -> WorkerReply:
        try:
            return WorkerReply(
                text=self._answer(Request.model_validate_json(request.aggregate)).model_dump_json()
            )
        except (PotluckError, OSError):
            raise
        except Exception as error:  # an owner's strategy may raise anything, and would do so again
            place = traceback.extract_tb(error.__traceback__)[-1]
            where = f"in {Path(place.filename).name}, line {place.lineno}"
            raise PotluckError(f"{type(error).__name__}: {first_line(error)} ({where})") from None

    def _answer(self, request: Request) -> Reply:
        state = self._state
        if request.check:
            from coordinator.aggregation.building import build_strategy  # Flower takes a second to load

            build_strategy(request.check)
        elif request.open:
            self._state = ModelState(request.open)
        elif request == Request():
            self._state = state = None
            give_back_freed_memory()
        elif state is None:
            raise PassingError("the aggregator was restarted", Code.WORKER_ENDED)
        elif request.measure:
            return Reply(norms=measure(state.layout, request.measure.update, request.measure.base_version))
        elif request.unmask:
            return state.unmask(request.unmask)
        elif request.step:
            return state.step(request.step)
        elif request.write:
            return Reply(written=state.write(request.write))
        elif request.configure:
            return Reply(config=state.device_config(request.configure))
        elif request.change:
            state.change(request.change)
        elif request.load:
            state.load(request.load)
        elif request.replay:
            state.replay(request.replay)
        return Reply()
