"""A worker process and the pipe to it, which carries protobuf messages behind their lengths."""

from __future__ import annotations

import asyncio
import contextlib
import os
import queue
import signal
import struct
import sys
import threading
from typing import BinaryIO, Callable

from potluck.allocator import keep_freed_memory
from potluck.errors import (
    Code,
    KilledError,
    PassingError,
    PotluckError,
    first_line,
)
from potluck.standard_input import take_input
from potluck.transport.failures import failure_of
from protos.v1.device_pb2 import Failure
from protos.v1.worker_pb2 import Interrupt, Progress, WorkerReply, WorkerRequest

_LENGTH = struct.Struct("<I")
_STOPPING_SECONDS = 2
_HUNG_SECONDS = 60  # for a request that nobody waits for any more
# With -m, Python would import from the working folder. The parent's own path is the safe one.
_BOOT = "import sys; sys.path = sys.argv[2:]; import runpy; runpy.run_module(sys.argv[1], None, '__main__')"


class WorkerError(PotluckError):
    def __init__(self, reply: WorkerReply) -> None:
        super().__init__(reply.message, Code(reply.failure.code), *reply.failure.numbers)
        self.passing = reply.failure.kind == Failure.KIND_CRASHED
        self.exception = reply.failure.exception


def _failed(error: Exception) -> WorkerReply:
    ours = isinstance(error, (PotluckError, KilledError))
    return WorkerReply(
        failure=failure_of(error),
        message=str(error) if ours else f"{type(error).__name__}: {first_line(error)}",
        error_number=error.errno if isinstance(error, OSError) else None,
        error_path=os.fsencode(str(getattr(error, "filename", None) or "")),
    )


def _framed(message: WorkerRequest | WorkerReply) -> bytes:
    return _LENGTH.pack(message.ByteSize()) + message.SerializeToString()


class WorkerProcess:
    """The parent's end. The process starts with the first call, and again after it has died.

    Every new process gets `greeting` before any other request.
    """

    def __init__(self, module: str, greeting: WorkerRequest | None = None) -> None:
        self._module, self._greeting = module, greeting
        self._process: asyncio.subprocess.Process | None = None
        self._turn = asyncio.Lock()
        self._exchanges: set[asyncio.Future[WorkerReply]] = set()

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.returncode is None

    async def call(
        self, request: WorkerRequest, on_progress: Callable[[Progress], None] = lambda progress: None
    ) -> WorkerReply:
        await self._turn.acquire()
        # The exchange outlives a cancelled caller, so that its reply never reaches the next one.
        exchange = asyncio.ensure_future(self._exchange(request, on_progress))
        self._exchanges.add(exchange)
        exchange.add_done_callback(self._finished)
        try:
            reply = await asyncio.shield(exchange)
        except asyncio.CancelledError:
            self.interrupt(abandon=True)
            watchdog = asyncio.get_running_loop().call_later(_HUNG_SECONDS, self._kill)
            exchange.add_done_callback(lambda _: watchdog.cancel())
            raise
        if reply.error_number:
            raise OSError(
                reply.error_number, os.strerror(reply.error_number), os.fsdecode(reply.error_path) or None
            )
        if reply.HasField("failure"):
            raise WorkerError(reply)
        return reply

    def interrupt(self, abandon: bool = False) -> None:
        if self._process and self._process.stdin and self.running:
            self._process.stdin.write(_framed(WorkerRequest(interrupt=Interrupt(abandon=abandon))))

    async def stop(self) -> None:
        process = self._process
        if process and process.stdin:
            process.stdin.close()
            try:
                await asyncio.wait_for(process.wait(), _STOPPING_SECONDS)
            except asyncio.TimeoutError:
                self._kill()
                await process.wait()

    async def start(self) -> asyncio.subprocess.Process:
        if self._process is None or not self.running:
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-c", _BOOT, self._module, *sys.path),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                start_new_session=True,  # Ctrl-C is for the parent, which stops us in good order
            )
        return self._process

    def _kill(self) -> None:
        if self._process:
            with contextlib.suppress(ProcessLookupError):
                self._process.kill()

    def _finished(self, exchange: asyncio.Future[WorkerReply]) -> None:
        self._exchanges.discard(exchange)
        self._turn.release()

    async def _exchange(self, request: WorkerRequest, on_progress: Callable[[Progress], None]) -> WorkerReply:
        reply = WorkerReply()
        if not self.running and self._greeting is not None and request != self._greeting:
            reply = await self._ask(self._greeting, on_progress)
        greeted = not reply.HasField("failure")
        if greeted:
            reply = await self._ask(request, on_progress)
        if reply.HasField("failure") and (not greeted or reply.failure.kind == Failure.KIND_CRASHED):
            await self.stop()  # after a CUDA error, for one, the process is of no more use
        return reply

    async def _ask(self, request: WorkerRequest, on_progress: Callable[[Progress], None]) -> WorkerReply:
        process = await self.start()
        assert process.stdin and process.stdout
        process.stdin.write(_framed(request))
        try:
            while True:
                (length,) = _LENGTH.unpack(await process.stdout.readexactly(_LENGTH.size))
                reply = WorkerReply.FromString(await process.stdout.readexactly(length))
                if not reply.HasField("progress"):
                    return reply
                on_progress(reply.progress)
        except asyncio.IncompleteReadError:
            if (code := await process.wait()) == -9:
                return _failed(KilledError(f"the worker process {KilledError.CAUSE}"))
            return _failed(
                PassingError(f"the worker process ended with code {code}", Code.WORKER_ENDED, code)
            )


class Parent:
    """The worker's end. The worker exits once the pipe closes, so it is never orphaned."""

    def __init__(self) -> None:
        keep_freed_memory()
        self._finishing = threading.Lock()
        self._at_exit: Callable[[], None] = lambda: None
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        self._output = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # what a library prints must not enter the pipe
        self._requests: queue.Queue[tuple[WorkerRequest, list[Interrupt]]] = queue.Queue()
        self._interrupts: list[Interrupt] = []  # of the request in progress
        threading.Thread(target=self._listen, args=(take_input(),), daemon=True).start()

    @property
    def interrupted(self) -> bool:
        return bool(self._interrupts)

    @property
    def abandoned(self) -> bool:
        return any(interrupt.abandon for interrupt in self._interrupts[:])

    def send(self, reply: WorkerReply) -> None:
        try:
            self._output.write(_framed(reply))
            self._output.flush()
        except OSError:
            os._exit(0)

    def serve(
        self,
        handle: Callable[[WorkerRequest], WorkerReply],
        finish: Callable[[], None] = lambda: None,
        at_exit: Callable[[], None] = lambda: None,
    ) -> None:
        """`finish` runs after each reply, for work that only an exit has to wait for.

        `at_exit` may run beside a request.
        """
        self._at_exit = at_exit
        while True:
            request, self._interrupts = self._requests.get()
            try:
                reply = handle(request)
            except Exception as error:
                reply = _failed(error)
            with self._finishing:
                self.send(reply)
                finish()

    def _listen(self, pipe: BinaryIO) -> None:
        interrupts: list[Interrupt] = []
        with pipe:
            while len(head := pipe.read(_LENGTH.size)) == _LENGTH.size:
                request = WorkerRequest.FromString(pipe.read(_LENGTH.unpack(head)[0]))
                if request.HasField("interrupt"):
                    interrupts.append(request.interrupt)
                else:
                    self._requests.put((request, interrupts := []))
        with self._finishing:
            try:
                self._at_exit()
            finally:
                os._exit(0)
