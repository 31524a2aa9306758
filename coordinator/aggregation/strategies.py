"""The strategies that a job can name, and what each needs of a round."""

import enum
from collections.abc import Collection

from potluck.errors import PotluckError
from potluck.job.model_names import check_allowed
from potluck.job.quantities import FEWEST_MACHINES
from potluck.job.spec import JobSpec
from potluck.memory import memory_limit
from potluck.text import printable, suggest
from potluck.units import format_size


class Feed(enum.Enum):
    """How a strategy gets a round's updates."""

    MEAN = "one reply: the master plus the weighted mean"
    SLICES = "each device's delta, a slice at a time"
    # On whole weights, Krum's distances would drown in float32 rounding.
    DELTAS = "each device's delta"
    MODELS = "each device's model"


_FEEDS = {
    **dict.fromkeys(
        ("FedAvg", "FedProx", "FedAvgM", "FedAdam", "FedYogi", "FedAdagrad", "DiLoCo"), Feed.MEAN
    ),
    **dict.fromkeys(("FedMedian", "FedTrimmedAvg"), Feed.SLICES),
    **dict.fromkeys(("Krum", "MultiKrum", "Bulyan"), Feed.DELTAS),
    "QFedAvg": Feed.MODELS,
}
_OWN = "python:"
_COPIES = 4  # of each reply, at the peak inside Flower


def is_own(spec: JobSpec) -> bool:
    return spec.strategy.name.startswith(_OWN)


def is_plain_mean(spec: JobSpec) -> bool:
    """Flower's strategy would give the weighted mean back, after eight copies of it."""
    return spec.strategy.name in ("FedAvg", "FedProx") and not spec.clips_centrally


def repeats(spec: JobSpec) -> bool:
    """Whether the same updates always give the same model."""
    return not (spec.clips_centrally or is_own(spec))


def feed_of(spec: JobSpec) -> Feed:
    return Feed.DELTAS if spec.clips_centrally else _FEEDS.get(spec.strategy.name, Feed.MODELS)


def check_strategy(spec: JobSpec, allowed_code: Collection[str]) -> None:
    """Nothing that a job names is imported before this has passed."""
    name = spec.strategy.name
    if is_own(spec):
        parts = name.split(":")
        if len(parts) != 3 or not all(word.isidentifier() for word in (*parts[1].split("."), parts[2])):
            raise PotluckError('[strategy] name must have the form "python:package.module:Class".')
        check_allowed(name, allowed_code, "Start `coordinator serve` with --allow-code {}.")
    elif name not in _FEEDS:
        raise PotluckError(f'[strategy] name cannot be "{printable(name)}". {suggest(name, _FEEDS)}')
    if spec.secure and _FEEDS.get(name) != Feed.MEAN:
        raise PotluckError(
            f"{printable(name)} looks at each device's update, which [privacy] secure_aggregation hides. "
            "Use FedAvg, FedProx or a server optimiser."
        )
    if spec.secure and spec.round.mode == "async":
        raise PotluckError('[privacy] secure_aggregation takes no late updates. Remove mode = "async".')
    if spec.clips_centrally and name not in ("FedAvg", "FedProx"):
        raise PotluckError("[privacy] needs FedAvg or FedProx: its noise is sized for a plain mean.")
    if spec.clips_centrally and spec.round.min_devices < 2:
        raise PotluckError(
            "[privacy] hides each device among [round] min_devices others, and the noise shrinks as that "
            'grows. Set it to the number of devices in a round. With few, use level = "sample".'
        )
    if feed_of(spec) != Feed.MEAN:
        subject = "[privacy]" if spec.clips_centrally else name
        if spec.round.mode == "async":
            raise PotluckError(f'{subject} takes no late updates. Remove mode = "async".')
        if spec.train.local_seconds:
            raise PotluckError(
                f"{subject} needs equal work on all devices. Use local_steps, not local_seconds."
            )
        if spec.compression.codec == "auto" and spec.compression.ratio:
            raise PotluckError(f'{subject} uses the codec "int8". Remove ratio, or name another codec.')
    if (least := min_updates(spec)) > (spec.round.max_devices or least):
        raise PotluckError(f"{name} needs {least} updates in a round. Raise [round] max_devices.")


def min_updates(spec: JobSpec) -> int:
    name, args = spec.strategy.name, spec.strategy.args
    if spec.secure:
        return max(FEWEST_MACHINES, spec.round.min_devices // 2 + 1)
    if spec.clips_centrally:
        return spec.round.min_devices
    malicious, selected = (
        value if type(value := args.get(key, usual)) is int else usual  # building it will say what is wrong
        for key, usual in (("num_malicious_nodes", 0), ("num_nodes_to_select", 1))
    )
    if name == "Bulyan":
        return 4 * malicious + 3
    if name in ("Krum", "MultiKrum"):
        # With fewer, bad updates can vouch for each other, or must be among those selected.
        return max(2 * malicious + 3, selected + malicious)
    return 1


def max_updates(spec: JobSpec, parameters: int) -> int | None:
    """Strategies that hold every reply at once get half of this machine's memory."""
    if spec.clips_centrally:
        return spec.round.min_devices
    return _fitting(parameters) if feed_of(spec) in (Feed.DELTAS, Feed.MODELS) else None


def check_memory(spec: JobSpec, parameters: int) -> None:
    cohort = max(spec.round.max_devices or 0, spec.round.min_devices, min_updates(spec))
    if max_updates(spec, parameters) is not None and cohort > _fitting(parameters):
        raise PotluckError(
            f"this strategy holds all {cohort:,} updates at once, which takes "
            f"{format_size(_COPIES * 4 * parameters * cohort)}. The coordinator has memory for "
            f"{_fitting(parameters):,}. Use fewer devices a round, or FedTrimmedAvg."
        )


def _fitting(parameters: int) -> int:
    return memory_limit() // 2 // (_COPIES * 4 * parameters)
