"""A device's failure in the owner's words. The device sends a code, and keeps the details in its log."""

from collections.abc import Sequence

from coordinator.states import Outcome
from potluck.errors import Code
from potluck.job.recipe import CodeRecipe
from potluck.own_code.endings import MISTAKES, describe_exit, describe_raise
from potluck.text import printable
from potluck.units import format_duration, format_size
from protos.v1.device_pb2 import Failure

_OUTCOMES = {
    Failure.KIND_DECLINED: Outcome.DECLINED,
    Failure.KIND_DIVERGED: Outcome.DIVERGED,
    Failure.KIND_WITHDRAWN: Outcome.CANCELLED,
}
_SCRIPTS_FAULTS = (
    *MISTAKES,
    Code.SCRIPT_RAISED,
    Code.SCRIPT_OFFLINE,
    Code.SCRIPT_EXITED,
    Code.SCRIPT_HUNG,
    Code.SCRIPT_MEMORY,
    Code.SCRIPT_SCRATCH,
)
_SEE_LOG = "the agent's log has the details"
_REASONS: dict[str, str] = {
    Code.OTHER: f"it cannot do this work; {_SEE_LOG}",
    Code.UNEXPECTED: f"it met an unexpected error; {_SEE_LOG}",
    Code.DIVERGED: "training gave numbers that are not finite",
    Code.DAMAGED: "what it had fetched was damaged, and is fetched again",
    Code.RESTING: "it has started to rest",
    Code.DISK_FULL: "its disk is full",
    Code.SYSTEM: f"it cannot read or write a file; {_SEE_LOG}",
    Code.KILLED: "its worker was killed, perhaps for lack of memory",
    Code.WORKER_ENDED: "its worker ended",
    Code.OUT_OF_MEMORY: "the model does not fit in its memory, even in the smallest batches",
    Code.CACHE_TOO_SMALL: "its share of the data is larger than its --cache-size",
    Code.NEEDS_UPGRADE: "it needs a newer Potluck",
    Code.WRONG_STEP: f"its GPU cannot take this model's step, nor can its CPU; {_SEE_LOG}",
    Code.KEEPS_FAILING: f"it has failed in the same way again and again; {_SEE_LOG}",
    Code.NOT_SECURE: "its volunteer requires [privacy] secure_aggregation",
    Code.NOT_PRIVATE: "its volunteer's --max-epsilon requires [privacy] epsilon, a delta of at most 1e-5, "
    "and no [code]",
    Code.BUDGET_SPENT: "another round would take it past [privacy] epsilon",
    Code.OWN_BUDGET_SPENT: "a round would take its data past its volunteer's --max-epsilon",
    Code.LEDGER_DAMAGED: f"its privacy ledger is damaged; {_SEE_LOG}",
    Code.NOT_COVERABLE: f"it cannot train this model with DP-SGD; {_SEE_LOG}",
    Code.NO_PRIVACY_LIBRARY: f"it cannot load Opacus or dp-accounting; {_SEE_LOG}",
    Code.HUB_UNREACHABLE: "it cannot fetch the model from the Hugging Face Hub just now",
    Code.HUB_REFUSED: "the Hugging Face Hub does not give it the model",
    Code.NO_SANDBOX: "no sandbox for TorchScript works on it; see `edge-agent doctor` there",
    Code.UNLOADABLE_MODEL: "its torch cannot load the model; save that with a torch no newer than its own",
    **MISTAKES,
    Code.SCRIPT_KILLED: "the script was killed, perhaps for lack of memory",
    Code.OTHER_MODEL: "its script builds another model than the job's, with more tensors",
    Code.OTHER_FROZEN: "its script's frozen tensors are not the job's; load them from a file",
    Code.NO_WHEEL: "the requirements cannot be installed together on it",
    Code.INDEX_UNREACHABLE: "it cannot fetch the requirements just now",
    Code.NO_DATA: "the data that it offered is not there",
    Code.UNREADABLE_DATA: f"its data cannot be read; {_SEE_LOG}",
    Code.WRONG_KIND: "its data is not of the kind that the model takes",
    Code.NO_HEADER: "its table seems to have no header; list its columns in [data] header",
    Code.NO_LABEL_COLUMN: "its data has no label column, or leaves in doubt which it is; check [data] label",
    Code.MISSING_COLUMN: "its table lacks one of the job's columns",
    Code.BAD_CELL: "a cell of its table cannot be used; the agent's log names it",
    Code.NUMBERED_LABELS: "its labels are numbers, and the job's are names; list the names in [data] classes",
    Code.WRONG_SCALE: f"its values are on another scale than the job's; {_SEE_LOG}",
    Code.TOO_SHORT: "its log has no stretch as long as [data] window and horizon",
    Code.TOO_WIDE: "its data has too many columns or classes to describe; give a sample in [data] test",
    Code.UNKNOWN_CLASS: "its data has a class that the job lacks; ask its volunteer, for [data] classes",
    Code.NAMED_LABELS: "its labels are names, and the job's are numbers; list the names in [data] classes",
    Code.WRONG_SHAPE: "its samples do not have the shape that the model takes",
    Code.WRONG_LABEL_SIZE: "its labels do not have as many values as the model gives",
}


def outcome_of(failure: Failure) -> Outcome:
    return _OUTCOMES.get(failure.kind, Outcome.FAILED)


def reason_of(failure: Failure, columns: Sequence[str] | None = None) -> str:
    """`columns` are the job's."""
    reason = _REASONS.get(failure.code, _REASONS[Code.OTHER])
    match failure.code, list(failure.numbers[:8]):
        case Code.WORKER_ENDED, [status]:
            return f"{reason} with code {status}"
        case Code.CACHE_TOO_SMALL, [needed, limit] if min(needed, limit) >= 0:
            return f"{reason}: {format_size(needed)} against {format_size(limit)}"
        case Code.MISSING_COLUMN, [place] if columns and 0 <= place < len(columns):
            return f'its table has no column "{printable(columns[place], 60)}"'
        case Code.WRONG_SHAPE, shape if shape:
            return f"its samples have shape {shape}, which the model does not take"
    return reason


def blames_job(failure: Failure) -> bool:
    return failure.code in _SCRIPTS_FAULTS


def has_spent_budget(failure: Failure) -> bool:
    return failure.code in (Code.BUDGET_SPENT, Code.OWN_BUDGET_SPENT)


def script_reason(failure: Failure, recipe: CodeRecipe) -> str:
    reason = _script_reason(failure, recipe)
    return reason.replace("the script", "the ClientApp", 1) if recipe.app else reason


def _script_reason(failure: Failure, recipe: CodeRecipe) -> str:
    wanted, tensors = recipe.code.requirements, list(recipe.outline.tensors if recipe.outline else ())
    match failure.code, list(failure.numbers[:8]):
        case Code.SCRIPT_RAISED | Code.SCRIPT_OFFLINE, [place, line]:
            return describe_raise(failure.code, failure.exception, recipe.files, place, line)
        case Code.SCRIPT_EXITED, [status, in_rounds]:
            return describe_exit(status, bool(in_rounds))
        case Code.SCRIPT_HUNG, [seconds, idle] if seconds >= 0:
            how = "hung, and did nothing for" if idle else "passed its [code] timeout, with no round ended in"
            return f"the script {how} {format_duration(seconds)}"
        case Code.SCRIPT_MEMORY | Code.SCRIPT_SCRATCH, [limit] if limit >= 0:
            what = "memory" if failure.code == Code.SCRIPT_MEMORY else "scratch folder"
            return f"the script filled its {what}, of {format_size(limit)}"
        case Code.NO_WHEEL, [place] if 0 <= place < len(wanted):
            return f'the requirement "{wanted[place]}" does not exist, or has no wheel for it'
        case Code.OTHER_TORCH, [place] if 0 <= place < len(wanted):
            return f'the requirement "{wanted[place]}" needs another torch or NumPy than it has'
        case Code.OTHER_MODEL, [place] if 0 <= place < len(tensors):
            return (
                f'its script builds another model than the job\'s: "{printable(tensors[place], 100)}" differs'
            )
    return reason_of(failure)
