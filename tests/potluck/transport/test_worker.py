import asyncio
import os
import textwrap

import pytest

from potluck.errors import in_plain_words
from potluck.transport.worker import WorkerProcess
from protos.v1.worker_pb2 import WorkerRequest


def test_a_reply_does_not_wait_for_the_finishing_work_and_an_exit_does(tmp_path, monkeypatch):
    os.mkfifo(gate := tmp_path / "gate")
    program = f"""
        from pathlib import Path
        from potluck.transport.worker import Parent
        from protos.v1.worker_pb2 import WorkerReply

        def finish():
            Path({str(tmp_path / "saved")!r}).write_text(Path({str(gate)!r}).read_text())

        Parent().serve(lambda request: WorkerReply(text="done"), finish)
    """
    (tmp_path / "finishing.py").write_text(textwrap.dedent(program))
    monkeypatch.syspath_prepend(tmp_path)

    async def talk():
        worker = WorkerProcess("finishing")
        assert (await worker.call(WorkerRequest(unload={}))).text == "done"
        with gate.open("w") as opening:  # returns once the worker is in `finish`
            process = await worker.start()
            process.stdin.close()
            await process.stdin.wait_closed()
            opening.write("residual")
        await process.wait()

    asyncio.run(talk())
    assert (tmp_path / "saved").read_text() == "residual"


def test_a_worker_leaves_no_pipe_on_standard_input_and_names_the_file_that_it_cannot_write(
    tmp_path, monkeypatch
):
    program = f"""
        import os, pathlib, resource, stat
        from potluck.files import write_file
        from potluck.transport.worker import Parent
        from protos.v1.worker_pb2 import WorkerReply

        def handle(request):
            resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))
            if request.HasField("unload"):
                write_file(pathlib.Path({str(tmp_path / "replica")!r}), bytes(100))
            return WorkerReply(text=str(stat.S_ISCHR(os.fstat(0).st_mode)))

        Parent().serve(handle)
    """
    (tmp_path / "cramped.py").write_text(textwrap.dedent(program))
    monkeypatch.syspath_prepend(tmp_path)

    async def talk():
        worker = WorkerProcess("cramped")
        assert (await worker.call(WorkerRequest())).text == "True"
        with pytest.raises(OSError) as caught:
            await worker.call(WorkerRequest(unload={}))
        await worker.stop()
        return in_plain_words(caught.value)

    assert asyncio.run(talk()) == f"cannot use {tmp_path / 'replica'}: file too large."
