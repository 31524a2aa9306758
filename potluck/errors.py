"""Errors that are shown to people without a traceback."""

from __future__ import annotations

import enum


class Code(str, enum.Enum):
    """What went wrong, for programs. A device tells the coordinator this, and never an error's text.

    The values are part of the protocol. Where an error has numbers, they are listed beside its code.
    """

    OTHER = "other"
    UNEXPECTED = "unexpected"
    DIVERGED = "diverged"
    DAMAGED = "damaged"
    # The machine.
    RESTING = "resting"
    DISK_FULL = "disk_full"
    SYSTEM = "system"
    KILLED = "killed"
    WORKER_ENDED = "worker_ended"  # its exit code
    OUT_OF_MEMORY = "out_of_memory"
    CACHE_TOO_SMALL = "cache_too_small"  # the bytes needed, and the limit
    NEEDS_UPGRADE = "needs_upgrade"
    WRONG_STEP = "wrong_step"
    KEEPS_FAILING = "keeps_failing"
    # The volunteer's privacy.
    NOT_SECURE = "not_secure"
    NOT_PRIVATE = "not_private"
    BUDGET_SPENT = "budget_spent"  # the job's
    OWN_BUDGET_SPENT = "own_budget_spent"
    LEDGER_DAMAGED = "ledger_damaged"
    NOT_COVERABLE = "not_coverable"
    NO_PRIVACY_LIBRARY = "no_privacy_library"
    # The model.
    HUB_UNREACHABLE = "hub_unreachable"
    HUB_REFUSED = "hub_refused"
    NO_SANDBOX = "no_sandbox"
    UNLOADABLE_MODEL = "unloadable_model"
    # An owner's script.
    SCRIPT_RAISED = "script_raised"  # the file's place among the job's, or -1, and the line
    SCRIPT_OFFLINE = "script_offline"  # the same, for one that wanted the network
    SCRIPT_EXITED = "script_exited"  # its status, and 1 if it had reached its rounds
    SCRIPT_HUNG = "script_hung"  # the seconds, and 1 if it was idle
    SCRIPT_KILLED = "script_killed"
    SCRIPT_MEMORY = "script_memory"  # the limit
    SCRIPT_SCRATCH = "script_scratch"  # the limit
    SCRIPT_NO_REPORT = "script_no_report"
    SCRIPT_SCORED_LATE = "script_scored_late"
    SCRIPT_NO_OPTIMIZER = "script_no_optimizer"
    SCRIPT_CHANGED_MODEL = "script_changed_model"
    SCRIPT_CHANGED_FROZEN = "script_changed_frozen"
    STATE_AHEAD = "state_ahead"
    OTHER_MODEL = "other_model"  # the place of the first of the job's tensors that differs, or -1
    OTHER_FROZEN = "other_frozen"
    NO_WHEEL = "no_wheel"  # the requirement's place among the job's, or -1 if only all together fail
    OTHER_TORCH = "other_torch"  # the requirement's place
    INDEX_UNREACHABLE = "index_unreachable"
    # A device's own data.
    NO_DATA = "no_data"
    UNREADABLE_DATA = "unreadable_data"
    WRONG_KIND = "wrong_kind"
    NO_HEADER = "no_header"
    NO_LABEL_COLUMN = "no_label_column"
    MISSING_COLUMN = "missing_column"  # its place among the job's columns
    BAD_CELL = "bad_cell"
    UNKNOWN_CLASS = "unknown_class"
    NAMED_LABELS = "named_labels"
    NUMBERED_LABELS = "numbered_labels"
    WRONG_SCALE = "wrong_scale"
    TOO_SHORT = "too_short"
    TOO_WIDE = "too_wide"
    WRONG_SHAPE = "wrong_shape"  # the shape of a sample
    WRONG_LABEL_SIZE = "wrong_label_size"


class PotluckError(Exception):
    """Its text names the cause and, where there is one, the next step."""

    code = Code.OTHER
    passing = False  # trying again later may work
    exception = ""  # the type of what an owner's script raised, which may leave the device too

    def __init__(self, message: str = "", code: Code | None = None, *numbers: int) -> None:
        """`numbers` may leave the device, so they never come from a cell, a label or a name."""
        super().__init__(message)
        self.code, self.numbers = code or self.code, numbers

    def at(self, place: object) -> PotluckError:
        """The same error, with where it happened before its text."""
        self.args = (f"{place}: {self}",)
        return self


class NotFoundError(PotluckError):
    pass


class PassingError(PotluckError):
    passing = True


class StorageError(PassingError):
    """The disk or the database refuses for now."""


class OutageError(StorageError):
    """A database server or an object store is away."""

    def __init__(self, part: str, cause: str) -> None:
        self.brief = f"the coordinator's {part} cannot be used"  # for volunteers: a cause may name hosts
        super().__init__(f"{self.brief} ({cause})")


class MalformedError(PotluckError):
    """Bytes from another machine are not what their format promises."""


class DamagedError(PotluckError):
    """What was stored is missing, or is no longer what was written."""

    code = Code.DAMAGED


class DivergedError(PotluckError):
    """Training gave numbers that are not finite."""

    code = Code.DIVERGED


class KilledError(RuntimeError):
    """The system has ended a process, as it does when memory runs out."""

    CAUSE = "was killed, perhaps for lack of memory"


def first_line(error: BaseException) -> str:
    """The part of a library's exception that is fit to quote in a message."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return text.splitlines()[0]


def in_plain_words(error: BaseException) -> str:
    """Its whole text, or for the system's errors the file and the cause."""
    path = getattr(error, "filename", None)
    return f"cannot use {path}: {first_line(error).lower()}." if path else str(error)
