"""Shares labelled samples out among devices, for experiments. Each way gives every sample's device."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from potluck.errors import PotluckError

Numbers = NDArray[np.int64]
_FEWEST_SAMPLES = 10
_TRIES = 200


def iid(labels: Numbers, devices: int, random: np.random.Generator) -> Numbers:
    return random.permutation(len(labels)) % devices


def dirichlet(labels: Numbers, devices: int, random: np.random.Generator, alpha: float) -> Numbers:
    """Class by class, in Dirichlet(alpha) proportions, as in NIID-Bench (Li et al., 2022).

    A device that already holds an even share of the data gets no more.
    """
    classes, owners = [np.flatnonzero(labels == label) for label in np.unique(labels)], np.empty_like(labels)
    for _ in range(_TRIES):
        held = np.zeros(devices, np.int64)
        for rows in classes:
            shares = np.zeros(devices)
            wanting = held < len(labels) / devices
            shares[wanting] = random.dirichlet([alpha] * int(wanting.sum()))
            edges = np.round(np.cumsum(shares) * len(rows)).astype(np.int64)
            sizes = np.diff(edges, prepend=0)
            owners[random.permutation(rows)] = np.repeat(np.arange(devices), sizes)
            held += sizes
        if held.min() >= min(_FEWEST_SAMPLES, len(labels) // (2 * devices)) and held.all():
            return owners
    raise PotluckError(
        "some device is always left with next to nothing. Raise --dirichlet, or use fewer devices."
    )


def few_labels(labels: Numbers, devices: int, random: np.random.Generator, each: int) -> Numbers:
    """Each device has that many classes, and a class is split evenly among the devices that have it."""
    classes, owners = random.permutation(np.unique(labels)), np.empty_like(labels)
    if not len(classes) / devices <= each <= len(classes):
        least = -(-len(classes) // devices)
        raise PotluckError(
            f"with {len(classes)} classes and {devices} devices, --labels is from {least} to {len(classes)}."
        )
    turns = np.arange(devices * each)
    for place, label in enumerate(classes):
        holders, rows = turns[place :: len(classes)] // each, np.flatnonzero(labels == label)
        if len(rows) < len(holders):
            raise PotluckError(f"a class has too few samples for {len(holders)} devices. Lower --labels.")
        owners[random.permutation(rows)] = holders[np.arange(len(rows)) % len(holders)]
    return owners
