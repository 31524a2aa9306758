"""One peer's run of a job, from its first batch to the model that all end on."""

from __future__ import annotations

import logging
import math
import signal
import tempfile
import threading
import time
import zlib
from pathlib import Path
from typing import Any, Mapping, NamedTuple, Sequence

import torch

from edge_agent.cli.gossip.job import Job, check_settings, open_job
from edge_agent.cli.gossip.output import Output
from edge_agent.machine.hardware import usable_cores
from edge_agent.worker.accelerator import choose_accelerator
from potluck.allocator import keep_freed_memory
from potluck.data.names import listed
from potluck.errors import DivergedError, PotluckError
from potluck.gossip.config import read_config
from potluck.gossip.peer import Peer
from potluck.job.file import read_job_file
from potluck.terminal import when_parent_ends
from potluck.training.evaluation import evaluate
from potluck.training.loop import Plan, Stepper, set_training, steps_in_round
from potluck.training.memory import is_out_of_memory
from potluck.training.scoring import merged_scores
from potluck.units import count, format_size
from protos.v1.gossip_pb2 import JobProgress
from protos.v1.worker_pb2 import Probe

log = logging.getLogger(__name__)

_GRACE_SECONDS = 10.0  # for peers that are started together


class PeerOptions(NamedTuple):
    data: Mapping[str, str]
    output: Path | None
    accelerator: str
    threads: int | None
    allow_code: Sequence[str]
    allow_scripts: bool


def run_peer(job_file: Path, peers_file: Path, name: str, options: PeerOptions) -> dict[str, Any]:
    """Gives what `--json` prints."""
    spec, config = read_job_file(job_file), read_config(peers_file)
    output = Output(options.output, spec.name, config.node(name).name)
    check_settings(spec, options.allow_code, options.allow_scripts)
    _ = config.key  # a missing secret is told before the data is read
    keep_freed_memory()
    torch.set_num_threads(options.threads or max(1, usable_cores() - 1))
    probed = choose_accelerator(Probe(accelerator=options.accelerator))
    if probed.notice:
        log.warning("%s", probed.notice)
    with tempfile.TemporaryDirectory() as scratch:
        job = open_job(spec, job_file.parent, options.data, torch.device(probed.chosen.id), Path(scratch))
        log.info("%s has %s, and trains on %s", name, count(len(job.train), "sample"), probed.chosen.name)
        done = output.resume(job, options.allow_code)
        steps = max(1, steps_in_round(job.train, job.recipe.train))
        clock, progress = done * steps, JobProgress(share=done / spec.rounds, weight=steps)
        with Peer(job.model, name, config, meaning=job.meaning, clock=clock, progress=progress) as peer:
            try:
                return _Run(job, peer, output, done).run()
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                raise PotluckError("the model does not fit in memory. Lower [train] batch_size.") from None


class _Run:
    def __init__(self, job: Job, peer: Peer, output: Output, done: int) -> None:
        self._job, self._peer, self._output, self._done = job, peer, output, done
        self._steps, self._samples, self._training = 0, 0, False
        self._rounds: list[dict[str, Any]] = []
        self._stop = threading.Event()

    def run(self) -> dict[str, Any]:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._interrupt)
        when_parent_ends(lambda: signal.raise_signal(signal.SIGTERM))
        rounds, names = self._job.spec.rounds, []
        try:
            self._await_peers()
            self._train()
            names = self._peer.finish()
        except KeyboardInterrupt:
            self._peer.close()
        if names or self._steps:
            self._output.write(self._job, rounds if names else min(self._done, rounds - 1))
        scores = self._scores() if names else {}
        if not names:
            log.info("stopped%s", f"; the same command goes on from {self._output.path}" * bool(self._steps))
        elif len(names) > 1:
            log.info(
                "finished on the mean of %s%s; saved in %s", listed(names), _told(scores), self._output.path
            )
        else:
            log.warning("finished with no other peer%s; saved in %s", _told(scores), self._output.path)
        return {
            "name": self._peer.name,
            "state": "finished" if names else "stopped",
            "output": str(self._output.path),
            "peers": names,
            **self._totals(),
            "test_loss": None,
            "test_accuracy": None,
            **scores,
            "rounds": self._rounds,
        }

    def _interrupt(self, *_signal: object) -> None:
        """While it trains, at the end of a step, so that the model which is saved is whole."""
        again = self._stop.is_set()
        self._stop.set()
        if again or not self._training:
            raise KeyboardInterrupt

    def _await_peers(self) -> None:
        peer, needed = self._peer, self._job.spec.round.min_devices
        if not (peer.clock and peer.others()):  # one that rejoins has nobody to start together with
            peer.wait_for_peers(timeout=_GRACE_SECONDS)
        if len(peer.others()) < needed - 1:
            log.info("[round] min_devices asks for %d peers", needed)
            peer.wait_for_peers(needed - 1)

    def _train(self) -> None:
        job, peer, spec = self._job, self._peer, self._job.spec
        # Peers with the same data must not draw the same batches, nor a restarted peer its first ones again.
        seed = zlib.crc32(f"{spec.seed} {peer.name} {int(peer.clock)}".encode())
        stepper = Stepper(job.model, job.engine.objective, Plan(spec=job.recipe.train, seed=seed), {})
        planned, loss, total, weight = steps_in_round(job.train, job.recipe.train), math.inf, 0.0, 0.0
        self._done, self._training = max(self._done, self._whole_rounds()), True
        for batch in stepper.batches(job.train):
            if self._stop.is_set():
                raise KeyboardInterrupt
            if self._done >= spec.rounds:
                break
            started, terms = time.monotonic(), job.engine.objective.terms(batch)
            peer.update_send(loss)
            loss = float(stepper.backward(job.model, batch)) / terms
            if not math.isfinite(loss):
                raise DivergedError(
                    f"training diverged in round {self._done + 1}: the loss is not finite. Lower [train] lr."
                )
            peer.update_wait(loss)
            stepper.update(min(1.0, peer.shared_progress()))
            share = 1 / planned if planned else (time.monotonic() - started) / (spec.train.local_seconds or 1)
            peer.advance(share / spec.rounds)
            self._steps, self._samples = self._steps + 1, self._samples + len(batch)
            total, weight = total + loss * terms, weight + terms
            if self._whole_rounds() > self._done:
                self._end_round(total / weight)
                total, weight = 0.0, 0
        self._training = False

    def _whole_rounds(self) -> int:
        rounds = self._job.spec.rounds
        return min(rounds, int(self._peer.shared_progress() * rounds + 1e-6))

    def _end_round(self, train_loss: float) -> None:
        spec, self._done = self._job.spec, self._whole_rounds()
        scores = self._scores() if self._done % spec.evaluate.every == 0 else {}
        # Only the mean of all finishes the job, so a restart before that must not look like a new run.
        self._output.write(self._job, min(self._done, spec.rounds - 1))
        set_training(self._job.model)
        self._rounds.append({"number": self._done, "train_loss": train_loss, **self._totals(), **scores})
        log.info(
            "round %d of %d: train loss %.4f%s; %s, %s, %s pulled",
            *(self._done, spec.rounds, train_loss, _told(scores)),
            count(len(self._peer.others()), "other peer"),
            count(self._peer.exchanges, "exchange"),
            format_size(self._peer.bytes_pulled),
        )

    def _totals(self) -> dict[str, int]:
        peer = self._peer
        return {
            "steps": self._steps,
            "samples": self._samples,
            "exchanges": peer.exchanges,
            "bytes_pulled": peer.bytes_pulled,
        }

    def _scores(self) -> dict[str, Any]:
        job = self._job
        if job.test is None:
            return {}
        score = evaluate(
            job.model, job.engine.objective, job.test, max(2, job.recipe.train.batch_size), lambda: None
        )
        scored = merged_scores(job.recipe, [score])
        return {"test_loss": scored.loss, "test_accuracy": scored.accuracy, "metrics": scored.metrics}


def _told(scores: Mapping[str, Any]) -> str:
    loss, accuracy = scores.get("test_loss"), scores.get("test_accuracy")
    return ("" if loss is None else f", test loss {loss:.4f}") + (
        "" if accuracy is None else f", accuracy {accuracy:.2%}"
    )
