"""A script's process, in its sandbox: how it starts, and what its end means."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import threading
from typing import Any, Callable, Iterator, NamedTuple

from potluck.errors import Code, PassingError, PotluckError
from potluck.job.recipe import CodeRecipe
from potluck.own_code.endings import MISTAKES, describe_exit, describe_raise, plain_name
from potluck.own_code.watchdog import Limits, Watchdog
from potluck.own_code.workplace import Workplace
from potluck.sandbox import kinds
from potluck.sandbox.channel import Channel
from potluck.sandbox.confinement import Confinement

_BOOT = "import sys; sys.path = sys.argv[1:]; from potluck.own_code.inside.boot import main; main()"
_LONGEST_MESSAGE = 50_000_000
_NETWORK_VARIABLES = ("SSL_CERT_", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "HF_ENDPOINT")


class Machine(NamedTuple):
    """What a script is given of it."""

    sandbox: str  # empty for none
    accelerator: str | None  # None for all that there are
    threads: int
    gpu_memory: int
    limits: Limits


class Process:
    def __init__(
        self,
        recipe: CodeRecipe,
        place: Workplace,
        machine: Machine,
        rounds: int,
        on_output: Callable[[bytes], None],
        abandoned: Callable[[], bool],
        host: str = "",
    ) -> None:
        """`host` is a module of ours that loads the code, if that is no script."""
        self._files, self.in_rounds = recipe.files, bool(recipe.app)
        readable = [*kinds.readable(), *map(str, place.readable)]
        confinement = Confinement(
            machine.sandbox, readable, kinds.gpu_nodes(), str(place.scratch), recipe.code.network
        )
        self._popen = subprocess.Popen(
            [*kinds.wrapper(confinement), sys.executable, "-B", "-u", "-c", _BOOT, *kinds.python_path()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=_variables(place, machine, recipe.code.network),
            cwd=place.code,
            start_new_session=True,
        )
        assert self._popen.stdin and self._popen.stdout
        self.channel = Channel(self._popen.stdout, self._popen.stdin)
        self.watchdog = Watchdog(self._popen.pid, place.scratch, machine.limits, abandoned, self.stop)
        self._relay = threading.Thread(target=self._pass_on, args=(on_output,), daemon=True)
        self._relay.start()
        with contextlib.suppress(OSError):  # the first answer will say why
            self.channel.send(
                "start",
                confinement=confinement._asdict(),
                script=str(place.code / recipe.code.script),
                args=recipe.code.args,
                packages=str(place.packages or ""),
                threads=machine.threads,
                gpu_memory=machine.gpu_memory,
                job_seed=recipe.seed,
                rounds=rounds,
                host=host,
            )

    @property
    def running(self) -> bool:
        return self._popen.poll() is None

    def receive(self, most: int = _LONGEST_MESSAGE) -> tuple[dict[str, Any], bytes]:
        message, content = self.channel.receive(most)
        if message["kind"] == "raised":
            raise self.error_in(message)
        if message["kind"] == "exited":
            raise self._exited(int(message["status"]) % 256)
        return message, content

    @contextlib.contextmanager
    def talking(self) -> Iterator[None]:
        """Whatever goes wrong in here ends the process, and becomes an error with its cause."""
        try:
            yield
        except (EOFError, OSError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._popen.wait(2)
            status = self._popen.poll() or 0
            self.close()
            if self.watchdog.verdict:
                raise self.watchdog.verdict from None
            if os.name == "posix" and status in (-signal.SIGKILL, 128 + signal.SIGKILL):
                raise PassingError(
                    "the script was killed, perhaps for lack of memory", Code.SCRIPT_KILLED
                ) from None
            raise self._exited(status) from None
        except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
            self.close()
            raise PotluckError("the script wrote into Potluck's own pipe") from None
        except BaseException:
            self.close()
            raise

    def stop(self) -> None:
        """From any thread."""
        self.watchdog.end()
        self._popen.terminate()

    def close(self) -> None:
        self.stop()
        self._popen.wait()
        self._relay.join(2)
        for pipe in filter(None, (self._popen.stdin, self._popen.stdout)):
            with contextlib.suppress(OSError):
                pipe.close()

    def _pass_on(self, on_output: Callable[[bytes], None]) -> None:
        assert self._popen.stderr
        with self._popen.stderr as pipe:
            while chunk := os.read(pipe.fileno(), 65536):
                with contextlib.suppress(OSError):  # a log on a full disk must not stop the work
                    on_output(chunk)

    def _exited(self, status: int) -> PotluckError:
        return PotluckError(describe_exit(status, self.in_rounds), Code.SCRIPT_EXITED, status, self.in_rounds)

    def error_in(self, message: dict[str, Any]) -> PotluckError:
        if (code := Code(message["code"])) in MISTAKES:
            return PotluckError(MISTAKES[code], code)
        place = self._files.index(message["file"]) if message["file"] in self._files else -1
        line, name = int(message["line"]) % 2**31, str(message["exception"])
        code = code if code == Code.SCRIPT_OFFLINE else Code.SCRIPT_RAISED
        error = PotluckError(describe_raise(code, name, self._files, place, line), code, place, line)
        error.exception = plain_name(name)
        return error


def _variables(place: Workplace, machine: Machine, network: bool) -> dict[str, str]:
    if machine.sandbox:
        passed = {n: value for n, value in os.environ.items() if network and n.startswith(_NETWORK_VARIABLES)}
        own = {**kinds.environment(), **passed, "PATH": f"{os.path.dirname(sys.executable)}:/usr/bin:/bin"}
        own["HOME"] = str(place.scratch / "home")
        own["TMPDIR"] = "/tmp" if machine.sandbox == "bubblewrap" else str(place.scratch / "tmp")
    else:
        own = {name: value for name, value in os.environ.items() if "POTLUCK_" not in name}
    if machine.accelerator:
        number = machine.accelerator.partition("cuda:")[2]
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        own["CUDA_VISIBLE_DEVICES"] = (
            visible.split(",")[int(number)] if number and visible else number or "-1"
        )
    return {
        **own,
        **place.variables,
        **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(machine.threads)),
        "PYTHONHASHSEED": "0",  # a set of class names has the same order on every device
        "PYTHONIOENCODING": "utf-8",
        "HF_HUB_OFFLINE": str(int(not network)),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "FLWR_TELEMETRY_ENABLED": "0",
    }
