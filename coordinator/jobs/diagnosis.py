"""Why a job has ended with no score, or no better than guessing, as far as its losses show."""

from coordinator.registry import Registry
from coordinator.registry.tables import JobRow, RoundRow
from coordinator.states import JobState
from potluck.job.parsing import parse_spec
from potluck.job.quantities import FEWEST_MACHINES


def diagnosis(job: JobRow, best: RoundRow | None, registry: Registry) -> str | None:
    """This blocks."""
    if job.state != JobState.FINISHED or not (ends := registry.rounds.since(job.id, job.committed)):
        return None
    if not best and (spec := parse_spec(job.settings)).secure and spec.evaluate.holdout and spec.data.local:
        return (
            f"no round has a score, since under secure aggregation one takes {FEWEST_MACHINES} devices that "
            "have held-out data. Raise [evaluate] holdout, or give [data] test"
        )
    if not (best or ends[0]).guessing:
        return None
    if ends[0].train_loss is None:
        return (
            "the model does no better than guessing. The noise of [privacy] may drown what it learns: "
            "raise epsilon, or use fewer rounds, more data or a smaller model"
        )
    losses = [point.train_loss or 0.0 for point in registry.progress.curve(job, 20)]
    first, last, test, lr = losses[0], losses[-1], ends[0].test_loss, job.settings["train"].get("lr")
    if last > 1.05 * min(losses) or not last < 1e4:
        cause = f"Its training loss is high or has risen, so [train] lr = {lr:g} is likely too high"
    elif test is not None and last < 0.8 * min(first, test):
        cause = (
            "It fits the training data and not the rest, so the labels may not follow from the inputs, or "
            "there "
            "are too few samples. `edge-agent inspect` shows how the data is read"
        )
    elif last < 0.98 * first or len(losses) == 1:
        cause = f"It may just have begun to learn. Give it more rounds, or a higher [train] lr than {lr:g}"
    else:
        cause = (
            f"Its training loss has not moved, so [train] lr = {lr:g} is far too low or too high, or the "
            "inputs "
            "say nothing of the label"
        )
    return f"the model does no better than guessing. {cause}"
