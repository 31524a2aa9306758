"""The process that reads what an owner has sent. It loads no torch, and ends with each submission.

So neither the time nor the memory that reading takes is the server's.
"""

from potluck.transport.worker import Parent, WorkerProcess
from protos.v1.worker_pb2 import WorkerReply, WorkerRequest


async def read_apart(request: WorkerRequest) -> str:
    process = WorkerProcess(__name__)
    try:
        return (await process.call(request)).text
    finally:
        await process.stop()


def _handle(request: WorkerRequest) -> WorkerReply:
    from coordinator.jobs.conversion import convert
    from coordinator.jobs.preparation import prepare

    if request.HasField("convert"):
        return WorkerReply(text=convert(request.convert))
    return WorkerReply(text=prepare(request.prepare).model_dump_json())


if __name__ == "__main__":
    Parent().serve(_handle)
