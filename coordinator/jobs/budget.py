"""A job's privacy budget: the noise that it takes, what it will spend, and what it has spent."""

import functools
import math

from coordinator.registry import Registry
from coordinator.registry.tables import JobRow
from potluck.errors import PotluckError
from potluck.job.spec import JobSpec, PrivacySpec, Training
from potluck.privacy.accounting import MOST_NOISE, Steps, epsilon_of, noise_for, rounds_within, shown_epsilon
from potluck.privacy.sampling import check_coverable, round_of, uncoverable
from potluck.units import count

_EXAMPLE_SIZES = (1000, 10_000)


def with_noise_settled(spec: JobSpec, rounds: int) -> JobSpec:
    """Of a new job. It refuses what the noise would not cover. This blocks."""
    if not (privacy := spec.privacy) or not privacy.noise_level:
        return spec
    _check_covered(spec)
    if privacy.epsilon and privacy.noise_multiplier == 0:
        raise PotluckError("[privacy] epsilon cannot be kept with no noise. Remove noise_multiplier.")
    if privacy.noise_level == "sample" or not privacy.epsilon:
        return spec
    if privacy.noise_multiplier is None:
        noise = noise_for(privacy.epsilon, privacy.risk, functools.partial(Steps.of_device, rounds=rounds))
        if noise is None:
            raise PotluckError(
                f"[privacy] epsilon = {privacy.epsilon:g} over {count(rounds, 'round')} takes a noise "
                f"multiplier above {MOST_NOISE:,g}. Raise epsilon, or lower rounds."
            )
        return spec.model_copy(update={"privacy": privacy.model_copy(update={"noise_multiplier": noise})})
    if not most_updates(privacy):
        raise PotluckError(
            f"[privacy] one round spends an epsilon of {shown_epsilon(_by_device(privacy, 1))}, and the "
            f"limit is {privacy.epsilon:g}. Remove noise_multiplier, and it is worked out for you."
        )
    return spec


def most_updates(privacy: PrivacySpec | None) -> int | None:
    """That one device may send at the level "device", if there is a limit."""
    if not (privacy and privacy.noise_level == "device" and privacy.epsilon and privacy.noise_multiplier):
        return None
    return rounds_within(privacy.epsilon, privacy.risk, privacy.noise_multiplier)


def outlook(spec: JobSpec, rounds: int) -> list[str]:
    """What a new job will spend, in words, once its [train] is chosen. This blocks."""
    if not (privacy := spec.privacy) or not privacy.noise_level:
        return []
    noise, length, delta = privacy.noise_multiplier, count(rounds, "round"), f"at delta {privacy.risk:g}"
    if noise == 0:
        return ["[privacy] noise_multiplier = 0 only clips, and guarantees nothing"]
    if noise is None:
        return [
            f"[privacy] {length} spend an epsilon of up to {privacy.epsilon:g} {delta}, for each sample. "
            "Each device works out its noise from the size of its data"
        ]
    if privacy.noise_level == "device":
        spends = f"{shown_epsilon(_by_device(privacy, rounds))} {delta}, for each device's data"
        most = most_updates(privacy) or rounds
        leaves = f". A device leaves after {count(most, 'round')}, before it passes {privacy.epsilon or 0:g}"
        ending = leaves * (most < rounds)
    else:
        train = Training.model_validate(spec.train.model_dump(exclude={"class_weights"}))
        small, large = (
            shown_epsilon(epsilon_of([each.model_copy(update={"count": each.count * rounds})], privacy.risk))
            for each in (round_of(train, size, noise) for size in _EXAMPLE_SIZES)
        )
        spends = (
            f"{small} {delta}, for each sample of a device that has {_EXAMPLE_SIZES[0]:,}, "
            f"or {large} if it has {_EXAMPLE_SIZES[1]:,}"
        )
        ending = f". A device leaves before it passes {privacy.epsilon:g}" if privacy.epsilon else ""
    return [f"[privacy] with a noise multiplier of {noise:g}, {length} spend an epsilon of {spends}{ending}"]


def spent(job: JobRow, registry: Registry) -> float | None:
    """The most that any device has spent; None with no noise. This blocks."""
    privacy = PrivacySpec.model_validate(job.settings["privacy"]) if "privacy" in job.settings else None
    if not (privacy and privacy.noise_level) or privacy.noise_multiplier == 0:
        return None
    updates, told = registry.assignments.most_spent(job.id)
    epsilon = told if privacy.noise_level == "sample" else _by_device(privacy, updates) if updates else 0.0
    return epsilon if math.isfinite(epsilon) else None


def _by_device(privacy: PrivacySpec, rounds: int) -> float:
    return epsilon_of([Steps.of_device(privacy.noise_multiplier or 0.0, rounds)], privacy.risk)


def _check_covered(spec: JobSpec) -> None:
    if spec.noise_level == "sample":
        if spec.code:
            raise uncoverable('cannot see the steps of a script. Use level = "device", or a [model]')
        if not spec.data.local:
            raise uncoverable(
                "is for the devices' own data, and served samples move between devices. Use [data] local; "
                "`coordinator partition` splits your data, and `coordinator demo` does so by itself"
            )
        check_coverable(spec.model, spec.train, spec.task)
    if spec.strategy.name == "QFedAvg":
        raise PotluckError("QFedAvg needs the devices' losses, which [privacy] noise keeps back. Use FedAvg.")
    if spec.code and (spec.evaluate.metric or spec.evaluate.patience):
        raise PotluckError("under [privacy] noise, a script's scores stay on its device. Remove [evaluate].")
    if spec.code or not spec.data.local:
        return
    if not spec.data.test:
        raise PotluckError(
            "under [privacy] noise, devices tell nothing of their data's classes, columns or scores. "
            "Give [data] test: public or made-up samples of the same form, with every class in them"
            + (", and remove [evaluate] holdout." if spec.evaluate.holdout else ".")
        )
    if spec.train.logit_adjustment:
        raise PotluckError("[privacy] noise does not cover [train] logit_adjustment's counts. Remove it.")
