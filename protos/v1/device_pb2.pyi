from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Blob(_message.Message):
    __slots__ = ("sha256", "size")
    SHA256_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    sha256: bytes
    size: int
    def __init__(self, sha256: _Optional[bytes] = ..., size: _Optional[int] = ...) -> None: ...

class Manifest(_message.Message):
    __slots__ = ("format", "shards")
    class Shard(_message.Message):
        __slots__ = ("blob", "samples")
        BLOB_FIELD_NUMBER: _ClassVar[int]
        SAMPLES_FIELD_NUMBER: _ClassVar[int]
        blob: Blob
        samples: int
        def __init__(self, blob: _Optional[_Union[Blob, _Mapping]] = ..., samples: _Optional[int] = ...) -> None: ...
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    format: int
    shards: _containers.RepeatedCompositeFieldContainer[Manifest.Shard]
    def __init__(self, format: _Optional[int] = ..., shards: _Optional[_Iterable[_Union[Manifest.Shard, _Mapping]]] = ...) -> None: ...

class ConnectRequest(_message.Message):
    __slots__ = ("hello", "heartbeat", "failure", "goodbye", "description", "standing", "model", "part")
    HELLO_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    GOODBYE_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    STANDING_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    PART_FIELD_NUMBER: _ClassVar[int]
    hello: Hello
    heartbeat: Heartbeat
    failure: Failure
    goodbye: Goodbye
    description: Description
    standing: StandingRequest
    model: ModelRequest
    part: PartRequest
    def __init__(self, hello: _Optional[_Union[Hello, _Mapping]] = ..., heartbeat: _Optional[_Union[Heartbeat, _Mapping]] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ..., goodbye: _Optional[_Union[Goodbye, _Mapping]] = ..., description: _Optional[_Union[Description, _Mapping]] = ..., standing: _Optional[_Union[StandingRequest, _Mapping]] = ..., model: _Optional[_Union[ModelRequest, _Mapping]] = ..., part: _Optional[_Union[PartRequest, _Mapping]] = ...) -> None: ...

class ConnectReply(_message.Message):
    __slots__ = ("challenge", "pending", "welcome", "pulse", "assignment", "wrap_up", "outcome", "describe", "job_ended", "job_deleted", "standing", "model", "part", "sum", "heartbeat_seconds")
    CHALLENGE_FIELD_NUMBER: _ClassVar[int]
    PENDING_FIELD_NUMBER: _ClassVar[int]
    WELCOME_FIELD_NUMBER: _ClassVar[int]
    PULSE_FIELD_NUMBER: _ClassVar[int]
    ASSIGNMENT_FIELD_NUMBER: _ClassVar[int]
    WRAP_UP_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    DESCRIBE_FIELD_NUMBER: _ClassVar[int]
    JOB_ENDED_FIELD_NUMBER: _ClassVar[int]
    JOB_DELETED_FIELD_NUMBER: _ClassVar[int]
    STANDING_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    PART_FIELD_NUMBER: _ClassVar[int]
    SUM_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    challenge: Challenge
    pending: Pending
    welcome: Welcome
    pulse: Pulse
    assignment: Assignment
    wrap_up: WrapUp
    outcome: Outcome
    describe: Describe
    job_ended: str
    job_deleted: str
    standing: Standing
    model: ModelFound
    part: bytes
    sum: SumQuestion
    heartbeat_seconds: float
    def __init__(self, challenge: _Optional[_Union[Challenge, _Mapping]] = ..., pending: _Optional[_Union[Pending, _Mapping]] = ..., welcome: _Optional[_Union[Welcome, _Mapping]] = ..., pulse: _Optional[_Union[Pulse, _Mapping]] = ..., assignment: _Optional[_Union[Assignment, _Mapping]] = ..., wrap_up: _Optional[_Union[WrapUp, _Mapping]] = ..., outcome: _Optional[_Union[Outcome, _Mapping]] = ..., describe: _Optional[_Union[Describe, _Mapping]] = ..., job_ended: _Optional[str] = ..., job_deleted: _Optional[str] = ..., standing: _Optional[_Union[Standing, _Mapping]] = ..., model: _Optional[_Union[ModelFound, _Mapping]] = ..., part: _Optional[bytes] = ..., sum: _Optional[_Union[SumQuestion, _Mapping]] = ..., heartbeat_seconds: _Optional[float] = ...) -> None: ...

class Challenge(_message.Message):
    __slots__ = ("nonce", "protocol")
    NONCE_FIELD_NUMBER: _ClassVar[int]
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    nonce: bytes
    protocol: int
    def __init__(self, nonce: _Optional[bytes] = ..., protocol: _Optional[int] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("protocol", "public_key", "signature", "invite_secret", "name", "hardware", "features", "offers", "held_assignments", "resting", "purpose", "ephemeral", "cached_jobs")
    class Purpose(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        PURPOSE_WORK: _ClassVar[Hello.Purpose]
        PURPOSE_CHECK: _ClassVar[Hello.Purpose]
        PURPOSE_LEAVE: _ClassVar[Hello.Purpose]
        PURPOSE_VISIT: _ClassVar[Hello.Purpose]
    PURPOSE_WORK: Hello.Purpose
    PURPOSE_CHECK: Hello.Purpose
    PURPOSE_LEAVE: Hello.Purpose
    PURPOSE_VISIT: Hello.Purpose
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    PUBLIC_KEY_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    INVITE_SECRET_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    HARDWARE_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    OFFERS_FIELD_NUMBER: _ClassVar[int]
    HELD_ASSIGNMENTS_FIELD_NUMBER: _ClassVar[int]
    RESTING_FIELD_NUMBER: _ClassVar[int]
    PURPOSE_FIELD_NUMBER: _ClassVar[int]
    EPHEMERAL_FIELD_NUMBER: _ClassVar[int]
    CACHED_JOBS_FIELD_NUMBER: _ClassVar[int]
    protocol: int
    public_key: bytes
    signature: bytes
    invite_secret: bytes
    name: str
    hardware: Hardware
    features: _containers.RepeatedScalarFieldContainer[str]
    offers: _containers.RepeatedCompositeFieldContainer[Offer]
    held_assignments: _containers.RepeatedScalarFieldContainer[int]
    resting: str
    purpose: Hello.Purpose
    ephemeral: bool
    cached_jobs: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, protocol: _Optional[int] = ..., public_key: _Optional[bytes] = ..., signature: _Optional[bytes] = ..., invite_secret: _Optional[bytes] = ..., name: _Optional[str] = ..., hardware: _Optional[_Union[Hardware, _Mapping]] = ..., features: _Optional[_Iterable[str]] = ..., offers: _Optional[_Iterable[_Union[Offer, _Mapping]]] = ..., held_assignments: _Optional[_Iterable[int]] = ..., resting: _Optional[str] = ..., purpose: _Optional[_Union[Hello.Purpose, str]] = ..., ephemeral: bool = ..., cached_jobs: _Optional[_Iterable[str]] = ...) -> None: ...

class Hardware(_message.Message):
    __slots__ = ("system", "machine", "cores", "memory", "python", "torch", "agent", "accelerators", "board", "jetpack", "power_mode", "shared_memory")
    SYSTEM_FIELD_NUMBER: _ClassVar[int]
    MACHINE_FIELD_NUMBER: _ClassVar[int]
    CORES_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    PYTHON_FIELD_NUMBER: _ClassVar[int]
    TORCH_FIELD_NUMBER: _ClassVar[int]
    AGENT_FIELD_NUMBER: _ClassVar[int]
    ACCELERATORS_FIELD_NUMBER: _ClassVar[int]
    BOARD_FIELD_NUMBER: _ClassVar[int]
    JETPACK_FIELD_NUMBER: _ClassVar[int]
    POWER_MODE_FIELD_NUMBER: _ClassVar[int]
    SHARED_MEMORY_FIELD_NUMBER: _ClassVar[int]
    system: str
    machine: str
    cores: int
    memory: int
    python: str
    torch: str
    agent: str
    accelerators: _containers.RepeatedCompositeFieldContainer[Accelerator]
    board: str
    jetpack: str
    power_mode: str
    shared_memory: bool
    def __init__(self, system: _Optional[str] = ..., machine: _Optional[str] = ..., cores: _Optional[int] = ..., memory: _Optional[int] = ..., python: _Optional[str] = ..., torch: _Optional[str] = ..., agent: _Optional[str] = ..., accelerators: _Optional[_Iterable[_Union[Accelerator, _Mapping]]] = ..., board: _Optional[str] = ..., jetpack: _Optional[str] = ..., power_mode: _Optional[str] = ..., shared_memory: bool = ...) -> None: ...

class Accelerator(_message.Message):
    __slots__ = ("id", "name", "memory")
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    id: str
    name: str
    memory: int
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., memory: _Optional[int] = ...) -> None: ...

class Offer(_message.Message):
    __slots__ = ("name", "samples", "shape", "kind")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    name: str
    samples: int
    shape: _containers.RepeatedScalarFieldContainer[int]
    kind: str
    def __init__(self, name: _Optional[str] = ..., samples: _Optional[int] = ..., shape: _Optional[_Iterable[int]] = ..., kind: _Optional[str] = ...) -> None: ...

class Describe(_message.Message):
    __slots__ = ("id", "job_name", "offer", "options", "wants_classes", "wants_counts", "masked")
    ID_FIELD_NUMBER: _ClassVar[int]
    JOB_NAME_FIELD_NUMBER: _ClassVar[int]
    OFFER_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    WANTS_CLASSES_FIELD_NUMBER: _ClassVar[int]
    WANTS_COUNTS_FIELD_NUMBER: _ClassVar[int]
    MASKED_FIELD_NUMBER: _ClassVar[int]
    id: int
    job_name: str
    offer: str
    options: str
    wants_classes: bool
    wants_counts: bool
    masked: bool
    def __init__(self, id: _Optional[int] = ..., job_name: _Optional[str] = ..., offer: _Optional[str] = ..., options: _Optional[str] = ..., wants_classes: bool = ..., wants_counts: bool = ..., masked: bool = ...) -> None: ...

class Description(_message.Message):
    __slots__ = ("id", "failure", "survey")
    ID_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    SURVEY_FIELD_NUMBER: _ClassVar[int]
    id: int
    failure: Failure
    survey: str
    def __init__(self, id: _Optional[int] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ..., survey: _Optional[str] = ...) -> None: ...

class Heartbeat(_message.Message):
    __slots__ = ("resting", "temperature", "losses", "starting", "slowed")
    class LossesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: float
        def __init__(self, key: _Optional[int] = ..., value: _Optional[float] = ...) -> None: ...
    class SlowedEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: float
        def __init__(self, key: _Optional[int] = ..., value: _Optional[float] = ...) -> None: ...
    RESTING_FIELD_NUMBER: _ClassVar[int]
    TEMPERATURE_FIELD_NUMBER: _ClassVar[int]
    LOSSES_FIELD_NUMBER: _ClassVar[int]
    STARTING_FIELD_NUMBER: _ClassVar[int]
    SLOWED_FIELD_NUMBER: _ClassVar[int]
    resting: str
    temperature: float
    losses: _containers.ScalarMap[int, float]
    starting: _containers.RepeatedScalarFieldContainer[int]
    slowed: _containers.ScalarMap[int, float]
    def __init__(self, resting: _Optional[str] = ..., temperature: _Optional[float] = ..., losses: _Optional[_Mapping[int, float]] = ..., starting: _Optional[_Iterable[int]] = ..., slowed: _Optional[_Mapping[int, float]] = ...) -> None: ...

class Failure(_message.Message):
    __slots__ = ("assignment", "kind", "code", "numbers", "exception")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        KIND_CRASHED: _ClassVar[Failure.Kind]
        KIND_DECLINED: _ClassVar[Failure.Kind]
        KIND_DIVERGED: _ClassVar[Failure.Kind]
        KIND_WITHDRAWN: _ClassVar[Failure.Kind]
    KIND_CRASHED: Failure.Kind
    KIND_DECLINED: Failure.Kind
    KIND_DIVERGED: Failure.Kind
    KIND_WITHDRAWN: Failure.Kind
    ASSIGNMENT_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    CODE_FIELD_NUMBER: _ClassVar[int]
    NUMBERS_FIELD_NUMBER: _ClassVar[int]
    EXCEPTION_FIELD_NUMBER: _ClassVar[int]
    assignment: int
    kind: Failure.Kind
    code: str
    numbers: _containers.RepeatedScalarFieldContainer[int]
    exception: str
    def __init__(self, assignment: _Optional[int] = ..., kind: _Optional[_Union[Failure.Kind, str]] = ..., code: _Optional[str] = ..., numbers: _Optional[_Iterable[int]] = ..., exception: _Optional[str] = ...) -> None: ...

class Goodbye(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Pending(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Welcome(_message.Message):
    __slots__ = ("credential",)
    CREDENTIAL_FIELD_NUMBER: _ClassVar[int]
    credential: str
    def __init__(self, credential: _Optional[str] = ...) -> None: ...

class Pulse(_message.Message):
    __slots__ = ("idle_reason", "no_active_job", "mid_round")
    IDLE_REASON_FIELD_NUMBER: _ClassVar[int]
    NO_ACTIVE_JOB_FIELD_NUMBER: _ClassVar[int]
    MID_ROUND_FIELD_NUMBER: _ClassVar[int]
    idle_reason: str
    no_active_job: bool
    mid_round: bool
    def __init__(self, idle_reason: _Optional[str] = ..., no_active_job: bool = ..., mid_round: bool = ...) -> None: ...

class Assignment(_message.Message):
    __slots__ = ("id", "job", "job_name", "round", "slot", "recipe", "model_version", "model_hash", "manifest", "shards", "seed", "residual_from", "config", "evaluate_only", "steps", "script", "rounds", "delta", "message", "guide")
    class ConfigEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_NAME_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    SLOT_FIELD_NUMBER: _ClassVar[int]
    RECIPE_FIELD_NUMBER: _ClassVar[int]
    MODEL_VERSION_FIELD_NUMBER: _ClassVar[int]
    MODEL_HASH_FIELD_NUMBER: _ClassVar[int]
    MANIFEST_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    RESIDUAL_FROM_FIELD_NUMBER: _ClassVar[int]
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    EVALUATE_ONLY_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    SCRIPT_FIELD_NUMBER: _ClassVar[int]
    ROUNDS_FIELD_NUMBER: _ClassVar[int]
    DELTA_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    GUIDE_FIELD_NUMBER: _ClassVar[int]
    id: int
    job: str
    job_name: str
    round: int
    slot: int
    recipe: Blob
    model_version: int
    model_hash: bytes
    manifest: Blob
    shards: _containers.RepeatedScalarFieldContainer[int]
    seed: int
    residual_from: int
    config: _containers.ScalarMap[str, float]
    evaluate_only: bool
    steps: int
    script: Blob
    rounds: int
    delta: Blob
    message: AppMessage
    guide: Blob
    def __init__(self, id: _Optional[int] = ..., job: _Optional[str] = ..., job_name: _Optional[str] = ..., round: _Optional[int] = ..., slot: _Optional[int] = ..., recipe: _Optional[_Union[Blob, _Mapping]] = ..., model_version: _Optional[int] = ..., model_hash: _Optional[bytes] = ..., manifest: _Optional[_Union[Blob, _Mapping]] = ..., shards: _Optional[_Iterable[int]] = ..., seed: _Optional[int] = ..., residual_from: _Optional[int] = ..., config: _Optional[_Mapping[str, float]] = ..., evaluate_only: bool = ..., steps: _Optional[int] = ..., script: _Optional[_Union[Blob, _Mapping]] = ..., rounds: _Optional[int] = ..., delta: _Optional[_Union[Blob, _Mapping]] = ..., message: _Optional[_Union[AppMessage, _Mapping]] = ..., guide: _Optional[_Union[Blob, _Mapping]] = ...) -> None: ...

class AppMessage(_message.Message):
    __slots__ = ("content", "type", "group", "ttl", "node", "partition", "partitions", "lossy", "link", "previous", "after")
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    TTL_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    PARTITIONS_FIELD_NUMBER: _ClassVar[int]
    LOSSY_FIELD_NUMBER: _ClassVar[int]
    LINK_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    content: Blob
    type: str
    group: str
    ttl: float
    node: int
    partition: int
    partitions: int
    lossy: bool
    link: Blob
    previous: bytes
    after: int
    def __init__(self, content: _Optional[_Union[Blob, _Mapping]] = ..., type: _Optional[str] = ..., group: _Optional[str] = ..., ttl: _Optional[float] = ..., node: _Optional[int] = ..., partition: _Optional[int] = ..., partitions: _Optional[int] = ..., lossy: bool = ..., link: _Optional[_Union[Blob, _Mapping]] = ..., previous: _Optional[bytes] = ..., after: _Optional[int] = ...) -> None: ...

class StandingRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Credit(_message.Message):
    __slots__ = ("updates", "scoring_passes", "samples", "train_seconds")
    UPDATES_FIELD_NUMBER: _ClassVar[int]
    SCORING_PASSES_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    TRAIN_SECONDS_FIELD_NUMBER: _ClassVar[int]
    updates: int
    scoring_passes: int
    samples: int
    train_seconds: float
    def __init__(self, updates: _Optional[int] = ..., scoring_passes: _Optional[int] = ..., samples: _Optional[int] = ..., train_seconds: _Optional[float] = ...) -> None: ...

class Standing(_message.Message):
    __slots__ = ("credit", "jobs")
    class Job(_message.Message):
        __slots__ = ("id", "name", "state", "rounds_done", "rounds", "best", "credit")
        class BestEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: float
            def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
        ID_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        STATE_FIELD_NUMBER: _ClassVar[int]
        ROUNDS_DONE_FIELD_NUMBER: _ClassVar[int]
        ROUNDS_FIELD_NUMBER: _ClassVar[int]
        BEST_FIELD_NUMBER: _ClassVar[int]
        CREDIT_FIELD_NUMBER: _ClassVar[int]
        id: str
        name: str
        state: str
        rounds_done: int
        rounds: int
        best: _containers.ScalarMap[str, float]
        credit: Credit
        def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., state: _Optional[str] = ..., rounds_done: _Optional[int] = ..., rounds: _Optional[int] = ..., best: _Optional[_Mapping[str, float]] = ..., credit: _Optional[_Union[Credit, _Mapping]] = ...) -> None: ...
    CREDIT_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    credit: Credit
    jobs: _containers.RepeatedCompositeFieldContainer[Standing.Job]
    def __init__(self, credit: _Optional[_Union[Credit, _Mapping]] = ..., jobs: _Optional[_Iterable[_Union[Standing.Job, _Mapping]]] = ...) -> None: ...

class ModelRequest(_message.Message):
    __slots__ = ("job", "best", "format")
    JOB_FIELD_NUMBER: _ClassVar[int]
    BEST_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    job: str
    best: bool
    format: str
    def __init__(self, job: _Optional[str] = ..., best: bool = ..., format: _Optional[str] = ...) -> None: ...

class ModelFound(_message.Message):
    __slots__ = ("job", "job_name", "round", "is_best", "model", "tune", "own_code", "blob")
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_NAME_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    IS_BEST_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    TUNE_FIELD_NUMBER: _ClassVar[int]
    OWN_CODE_FIELD_NUMBER: _ClassVar[int]
    BLOB_FIELD_NUMBER: _ClassVar[int]
    job: str
    job_name: str
    round: int
    is_best: bool
    model: str
    tune: str
    own_code: bool
    blob: Blob
    def __init__(self, job: _Optional[str] = ..., job_name: _Optional[str] = ..., round: _Optional[int] = ..., is_best: bool = ..., model: _Optional[str] = ..., tune: _Optional[str] = ..., own_code: bool = ..., blob: _Optional[_Union[Blob, _Mapping]] = ...) -> None: ...

class PartRequest(_message.Message):
    __slots__ = ("offset", "length")
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    offset: int
    length: int
    def __init__(self, offset: _Optional[int] = ..., length: _Optional[int] = ...) -> None: ...

class FollowRequest(_message.Message):
    __slots__ = ("job",)
    JOB_FIELD_NUMBER: _ClassVar[int]
    job: str
    def __init__(self, job: _Optional[str] = ...) -> None: ...

class WrapUp(_message.Message):
    __slots__ = ("assignment",)
    ASSIGNMENT_FIELD_NUMBER: _ClassVar[int]
    assignment: int
    def __init__(self, assignment: _Optional[int] = ...) -> None: ...

class Outcome(_message.Message):
    __slots__ = ("assignment", "outcome", "reason")
    ASSIGNMENT_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    assignment: int
    outcome: str
    reason: str
    def __init__(self, assignment: _Optional[int] = ..., outcome: _Optional[str] = ..., reason: _Optional[str] = ...) -> None: ...

class CatchUpRequest(_message.Message):
    __slots__ = ("assignment", "have_version", "job", "version", "have_hash")
    ASSIGNMENT_FIELD_NUMBER: _ClassVar[int]
    HAVE_VERSION_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    HAVE_HASH_FIELD_NUMBER: _ClassVar[int]
    assignment: int
    have_version: int
    job: str
    version: int
    have_hash: bytes
    def __init__(self, assignment: _Optional[int] = ..., have_version: _Optional[int] = ..., job: _Optional[str] = ..., version: _Optional[int] = ..., have_hash: _Optional[bytes] = ...) -> None: ...

class CatchUpReply(_message.Message):
    __slots__ = ("snapshot", "deltas", "snapshot_version")
    SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    DELTAS_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_VERSION_FIELD_NUMBER: _ClassVar[int]
    snapshot: Blob
    deltas: _containers.RepeatedCompositeFieldContainer[Blob]
    snapshot_version: int
    def __init__(self, snapshot: _Optional[_Union[Blob, _Mapping]] = ..., deltas: _Optional[_Iterable[_Union[Blob, _Mapping]]] = ..., snapshot_version: _Optional[int] = ...) -> None: ...

class DownloadRequest(_message.Message):
    __slots__ = ("assignment", "sha256", "offset", "job", "length")
    ASSIGNMENT_FIELD_NUMBER: _ClassVar[int]
    SHA256_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    assignment: int
    sha256: bytes
    offset: int
    job: str
    length: int
    def __init__(self, assignment: _Optional[int] = ..., sha256: _Optional[bytes] = ..., offset: _Optional[int] = ..., job: _Optional[str] = ..., length: _Optional[int] = ...) -> None: ...

class DownloadReply(_message.Message):
    __slots__ = ("chunk",)
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    def __init__(self, chunk: _Optional[bytes] = ...) -> None: ...

class UploadOffsetRequest(_message.Message):
    __slots__ = ("assignment", "sha256")
    ASSIGNMENT_FIELD_NUMBER: _ClassVar[int]
    SHA256_FIELD_NUMBER: _ClassVar[int]
    assignment: int
    sha256: bytes
    def __init__(self, assignment: _Optional[int] = ..., sha256: _Optional[bytes] = ...) -> None: ...

class UploadOffsetReply(_message.Message):
    __slots__ = ("offset",)
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    offset: int
    def __init__(self, offset: _Optional[int] = ...) -> None: ...

class UploadRequest(_message.Message):
    __slots__ = ("header", "chunk")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    header: UploadHeader
    chunk: bytes
    def __init__(self, header: _Optional[_Union[UploadHeader, _Mapping]] = ..., chunk: _Optional[bytes] = ...) -> None: ...

class UploadHeader(_message.Message):
    __slots__ = ("assignment", "update", "offset", "report")
    ASSIGNMENT_FIELD_NUMBER: _ClassVar[int]
    UPDATE_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    REPORT_FIELD_NUMBER: _ClassVar[int]
    assignment: int
    update: Blob
    offset: int
    report: Report
    def __init__(self, assignment: _Optional[int] = ..., update: _Optional[_Union[Blob, _Mapping]] = ..., offset: _Optional[int] = ..., report: _Optional[_Union[Report, _Mapping]] = ...) -> None: ...

class UploadReply(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Report(_message.Message):
    __slots__ = ("samples", "trained", "steps", "completed", "train_loss", "download_seconds", "train_seconds", "model_hash", "holdout", "plain_bytes", "epsilon")
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    TRAINED_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    COMPLETED_FIELD_NUMBER: _ClassVar[int]
    TRAIN_LOSS_FIELD_NUMBER: _ClassVar[int]
    DOWNLOAD_SECONDS_FIELD_NUMBER: _ClassVar[int]
    TRAIN_SECONDS_FIELD_NUMBER: _ClassVar[int]
    MODEL_HASH_FIELD_NUMBER: _ClassVar[int]
    HOLDOUT_FIELD_NUMBER: _ClassVar[int]
    PLAIN_BYTES_FIELD_NUMBER: _ClassVar[int]
    EPSILON_FIELD_NUMBER: _ClassVar[int]
    samples: int
    trained: int
    steps: int
    completed: float
    train_loss: float
    download_seconds: float
    train_seconds: float
    model_hash: bytes
    holdout: Score
    plain_bytes: int
    epsilon: float
    def __init__(self, samples: _Optional[int] = ..., trained: _Optional[int] = ..., steps: _Optional[int] = ..., completed: _Optional[float] = ..., train_loss: _Optional[float] = ..., download_seconds: _Optional[float] = ..., train_seconds: _Optional[float] = ..., model_hash: _Optional[bytes] = ..., holdout: _Optional[_Union[Score, _Mapping]] = ..., plain_bytes: _Optional[int] = ..., epsilon: _Optional[float] = ...) -> None: ...

class Score(_message.Message):
    __slots__ = ("samples", "loss", "terms", "counts", "metrics")
    class MetricsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    LOSS_FIELD_NUMBER: _ClassVar[int]
    TERMS_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    METRICS_FIELD_NUMBER: _ClassVar[int]
    samples: int
    loss: float
    terms: float
    counts: bytes
    metrics: _containers.ScalarMap[str, float]
    def __init__(self, samples: _Optional[int] = ..., loss: _Optional[float] = ..., terms: _Optional[float] = ..., counts: _Optional[bytes] = ..., metrics: _Optional[_Mapping[str, float]] = ...) -> None: ...

class SumQuestion(_message.Message):
    __slots__ = ("sum", "begin", "roster", "envelopes", "survivors")
    SUM_FIELD_NUMBER: _ClassVar[int]
    BEGIN_FIELD_NUMBER: _ClassVar[int]
    ROSTER_FIELD_NUMBER: _ClassVar[int]
    ENVELOPES_FIELD_NUMBER: _ClassVar[int]
    SURVIVORS_FIELD_NUMBER: _ClassVar[int]
    sum: bytes
    begin: SumBegin
    roster: SumRoster
    envelopes: SumShares
    survivors: SumSurvivors
    def __init__(self, sum: _Optional[bytes] = ..., begin: _Optional[_Union[SumBegin, _Mapping]] = ..., roster: _Optional[_Union[SumRoster, _Mapping]] = ..., envelopes: _Optional[_Union[SumShares, _Mapping]] = ..., survivors: _Optional[_Union[SumSurvivors, _Mapping]] = ...) -> None: ...

class SumForm(_message.Message):
    __slots__ = ("parts",)
    class Part(_message.Message):
        __slots__ = ("name", "length", "magnitude")
        NAME_FIELD_NUMBER: _ClassVar[int]
        LENGTH_FIELD_NUMBER: _ClassVar[int]
        MAGNITUDE_FIELD_NUMBER: _ClassVar[int]
        name: str
        length: int
        magnitude: int
        def __init__(self, name: _Optional[str] = ..., length: _Optional[int] = ..., magnitude: _Optional[int] = ...) -> None: ...
    PARTS_FIELD_NUMBER: _ClassVar[int]
    parts: _containers.RepeatedCompositeFieldContainer[SumForm.Part]
    def __init__(self, parts: _Optional[_Iterable[_Union[SumForm.Part, _Mapping]]] = ...) -> None: ...

class SumBegin(_message.Message):
    __slots__ = ("subject", "form", "template")
    SUBJECT_FIELD_NUMBER: _ClassVar[int]
    FORM_FIELD_NUMBER: _ClassVar[int]
    TEMPLATE_FIELD_NUMBER: _ClassVar[int]
    subject: int
    form: SumForm
    template: str
    def __init__(self, subject: _Optional[int] = ..., form: _Optional[_Union[SumForm, _Mapping]] = ..., template: _Optional[str] = ...) -> None: ...

class SumKeys(_message.Message):
    __slots__ = ("identity", "channel", "mask", "signature")
    IDENTITY_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    identity: bytes
    channel: bytes
    mask: bytes
    signature: bytes
    def __init__(self, identity: _Optional[bytes] = ..., channel: _Optional[bytes] = ..., mask: _Optional[bytes] = ..., signature: _Optional[bytes] = ...) -> None: ...

class SumRoster(_message.Message):
    __slots__ = ("size", "place", "keys")
    SIZE_FIELD_NUMBER: _ClassVar[int]
    PLACE_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    size: int
    place: int
    keys: _containers.RepeatedCompositeFieldContainer[SumKeys]
    def __init__(self, size: _Optional[int] = ..., place: _Optional[int] = ..., keys: _Optional[_Iterable[_Union[SumKeys, _Mapping]]] = ...) -> None: ...

class SumShares(_message.Message):
    __slots__ = ("by_place",)
    class ByPlaceEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: bytes
        def __init__(self, key: _Optional[int] = ..., value: _Optional[bytes] = ...) -> None: ...
    BY_PLACE_FIELD_NUMBER: _ClassVar[int]
    by_place: _containers.ScalarMap[int, bytes]
    def __init__(self, by_place: _Optional[_Mapping[int, bytes]] = ...) -> None: ...

class SumSurvivors(_message.Message):
    __slots__ = ("present", "dropped")
    PRESENT_FIELD_NUMBER: _ClassVar[int]
    DROPPED_FIELD_NUMBER: _ClassVar[int]
    present: _containers.RepeatedScalarFieldContainer[int]
    dropped: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, present: _Optional[_Iterable[int]] = ..., dropped: _Optional[_Iterable[int]] = ...) -> None: ...

class SumValues(_message.Message):
    __slots__ = ("form", "devices", "packed")
    FORM_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    PACKED_FIELD_NUMBER: _ClassVar[int]
    form: SumForm
    devices: int
    packed: bytes
    def __init__(self, form: _Optional[_Union[SumForm, _Mapping]] = ..., devices: _Optional[int] = ..., packed: _Optional[bytes] = ...) -> None: ...

class AnswerSumRequest(_message.Message):
    __slots__ = ("sum", "step", "size", "refused", "chunk")
    SUM_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    REFUSED_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    sum: bytes
    step: str
    size: int
    refused: bool
    chunk: bytes
    def __init__(self, sum: _Optional[bytes] = ..., step: _Optional[str] = ..., size: _Optional[int] = ..., refused: bool = ..., chunk: _Optional[bytes] = ...) -> None: ...

class AnswerSumReply(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
