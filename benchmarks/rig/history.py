"""A made-up registry of any size, for the dashboard to show."""

import random
import time
from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import insert

from coordinator.registry import Registry
from coordinator.registry.tables import (
    AssignmentRow,
    CheckpointRow,
    ConnectionRow,
    DeviceRow,
    JobRow,
    RoundRow,
)
from potluck.coordinator_home import CoordinatorHome
from potluck.job.parsing import parse_spec

Row = dict[str, Any]
HELD_UP = 17  # a round
_ROUND_SECONDS = 60.0
_OUTCOMES = ["accepted"] * 30 + ["lost", "rejected"]


def write_history(
    home: CoordinatorHome, names: Sequence[str], rounds: int, cohort: int, connections: int = 20
) -> str:
    """One long job, whose id is returned, after a sweep of which one job diverged."""
    home.path.mkdir(parents=True, exist_ok=True)
    registry, chance, length = Registry(home.registry), random.Random(0), rounds * _ROUND_SECONDS
    start, devices = time.time() - length, [f"{number:016x}" for number in range(len(names))]
    jobs = [
        _job("a", "grid-1", 0.1, min(rounds, 20), state="finished", sweep="grid"),
        _job(
            "b", "grid-2", 1e9, 0, state="failed", reason="training diverged", code="diverged", sweep="grid"
        ),
        _job("c", "long", 0.01, rounds, state="running"),
    ]
    hardware = {
        "accelerators": [{"id": "cuda:0", "name": "Orin", "memory": 8 * 10**9}],
        "memory": 8 * 10**9,
        "system": "Linux",
        "torch": "2.5",
    }
    usual = {
        "public_key": b"",
        "admission": "approved",
        "hardware": hardware,
        "offers": {},
        "temperature": 61.0,
    }
    turn = length / connections
    tables: dict[Any, list[Row]] = {
        DeviceRow: [{"id": id_, "name": name, **usual} for id_, name in zip(devices, names, strict=True)],
        JobRow: [{**job, "created_at": start + number} for number, job in enumerate(jobs)],
        ConnectionRow: [
            {
                "device_id": device,
                "started_at": (came := start + (number + chance.random() / 3) * turn),
                "ended_at": None if number == connections - 1 else came + chance.random() * turn * 2 / 3,
            }
            for number in range(connections)
            for device in devices
        ],
        RoundRow: [
            _round(job, number, start, cohort) for job in jobs for number in range(1, job["committed"] + 1)
        ],
        CheckpointRow: [
            {"job_id": job["id"], "version": version, "published_hash": ""}
            for job in jobs
            for version in range(max(0, job["committed"] - 4), job["committed"] + 1)
        ],
        AssignmentRow: list(_assignments(jobs[-1], devices, start, cohort, chance)),
    }
    with registry.database.writing() as session:
        for table, rows in tables.items():
            session.execute(insert(table.__table__), rows)
    registry.close()
    return str(jobs[-1]["id"])


def _job(letter: str, name: str, lr: float, committed: int, **more: str) -> Row:
    spec = parse_spec(
        {"model": {"name": "cnn"}, "data": {"train": "https://files.test/x.npz"}, "train": {"lr": lr}}
    )
    sizes = {"committed": committed, "rounds": committed + 10, "target": committed + 10}
    settings = spec.model_dump(mode="json", exclude_none=True)
    return {
        "id": letter * 64,
        "name": name,
        "settings": settings,
        "sources": {},
        "reason": "",
        "code": "",
        "sweep": None,
        **sizes,
        **more,
    }


def _round(job: Row, number: int, start: float, cohort: int) -> Row:
    loss = 0.2 + 2 / (1 + number * job["settings"]["train"]["lr"])
    traffic = {
        "bytes_up": 20_000 * cohort,
        "bytes_down": 20_000 * cohort,
        "bytes_uncompressed": 5_000_000 * cohort,
    }
    return {
        "job_id": job["id"],
        "number": number,
        "devices": cohort,
        "samples": 600 * cohort,
        "bytes_data": 0,
        "train_loss": loss,
        "test_loss": loss + 0.1,
        "test_accuracy": 1 - loss / 2.5,
        "merit": 1 - loss / 2.5,
        "score_due": False,
        "seconds": _ROUND_SECONDS * (9 if number == HELD_UP else 1),
        "committed_at": start + number * _ROUND_SECONDS,
        **traffic,
    }


def _assignments(
    job: Row, devices: list[str], start: float, cohort: int, chance: random.Random
) -> Iterator[Row]:
    for number in range(1, job["committed"] + 1):
        issued, loss = start + (number - 1) * _ROUND_SECONDS, _round(job, number, start, cohort)["train_loss"]
        for place, device in enumerate(chance.sample(devices, cohort)):
            outcome, seconds = chance.choice(_OUTCOMES), chance.uniform(20, 50)
            yield {
                "id": number * cohort + place,
                "job_id": job["id"],
                "round": number,
                "device_id": device,
                "slot": 0,
                "shards": [],
                "evaluate_only": False,
                "outcome": outcome,
                "issued_at": issued,
                "reason": "" if outcome == "accepted" else "it could not reach 192.0.2.7:7450",
                "counted_in": number + (seconds > 49),
                "received_at": None if outcome == "lost" else issued + seconds + 6,
                "ended_at": issued + _ROUND_SECONDS,
                "trained": 600,
                "train_loss": loss * chance.uniform(0.8, 1.2),
                "download_seconds": 2.0,
                "train_seconds": seconds,
                "bytes_up": 20_000,
                "bytes_down": 20_000,
                "bytes_data": 1_000_000 * (number == 1),
                "replica_hash": "0" * 64,
            }
