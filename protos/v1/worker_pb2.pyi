from protos.v1 import device_pb2 as _device_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class WorkerRequest(_message.Message):
    __slots__ = ("interrupt", "probe", "load", "sync", "train", "unload", "quote", "self_test", "initialise", "evaluate", "check_model", "check_script", "predict", "export_onnx", "aggregate", "export", "prepare", "convert")
    INTERRUPT_FIELD_NUMBER: _ClassVar[int]
    PROBE_FIELD_NUMBER: _ClassVar[int]
    LOAD_FIELD_NUMBER: _ClassVar[int]
    SYNC_FIELD_NUMBER: _ClassVar[int]
    TRAIN_FIELD_NUMBER: _ClassVar[int]
    UNLOAD_FIELD_NUMBER: _ClassVar[int]
    QUOTE_FIELD_NUMBER: _ClassVar[int]
    SELF_TEST_FIELD_NUMBER: _ClassVar[int]
    INITIALISE_FIELD_NUMBER: _ClassVar[int]
    EVALUATE_FIELD_NUMBER: _ClassVar[int]
    CHECK_MODEL_FIELD_NUMBER: _ClassVar[int]
    CHECK_SCRIPT_FIELD_NUMBER: _ClassVar[int]
    PREDICT_FIELD_NUMBER: _ClassVar[int]
    EXPORT_ONNX_FIELD_NUMBER: _ClassVar[int]
    AGGREGATE_FIELD_NUMBER: _ClassVar[int]
    EXPORT_FIELD_NUMBER: _ClassVar[int]
    PREPARE_FIELD_NUMBER: _ClassVar[int]
    CONVERT_FIELD_NUMBER: _ClassVar[int]
    interrupt: Interrupt
    probe: Probe
    load: Load
    sync: Sync
    train: Train
    unload: Unload
    quote: Train
    self_test: str
    initialise: Initialise
    evaluate: Evaluate
    check_model: str
    check_script: str
    predict: Predict
    export_onnx: Export
    aggregate: str
    export: Export
    prepare: Prepare
    convert: Convert
    def __init__(self, interrupt: _Optional[_Union[Interrupt, _Mapping]] = ..., probe: _Optional[_Union[Probe, _Mapping]] = ..., load: _Optional[_Union[Load, _Mapping]] = ..., sync: _Optional[_Union[Sync, _Mapping]] = ..., train: _Optional[_Union[Train, _Mapping]] = ..., unload: _Optional[_Union[Unload, _Mapping]] = ..., quote: _Optional[_Union[Train, _Mapping]] = ..., self_test: _Optional[str] = ..., initialise: _Optional[_Union[Initialise, _Mapping]] = ..., evaluate: _Optional[_Union[Evaluate, _Mapping]] = ..., check_model: _Optional[str] = ..., check_script: _Optional[str] = ..., predict: _Optional[_Union[Predict, _Mapping]] = ..., export_onnx: _Optional[_Union[Export, _Mapping]] = ..., aggregate: _Optional[str] = ..., export: _Optional[_Union[Export, _Mapping]] = ..., prepare: _Optional[_Union[Prepare, _Mapping]] = ..., convert: _Optional[_Union[Convert, _Mapping]] = ...) -> None: ...

class WorkerReply(_message.Message):
    __slots__ = ("progress", "failure", "probed", "replica", "report", "initialised", "score", "text", "message", "error_number", "error_path", "notices", "price")
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    PROBED_FIELD_NUMBER: _ClassVar[int]
    REPLICA_FIELD_NUMBER: _ClassVar[int]
    REPORT_FIELD_NUMBER: _ClassVar[int]
    INITIALISED_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    ERROR_NUMBER_FIELD_NUMBER: _ClassVar[int]
    ERROR_PATH_FIELD_NUMBER: _ClassVar[int]
    NOTICES_FIELD_NUMBER: _ClassVar[int]
    PRICE_FIELD_NUMBER: _ClassVar[int]
    progress: Progress
    failure: _device_pb2.Failure
    probed: Probed
    replica: Replica
    report: _device_pb2.Report
    initialised: Initialised
    score: _device_pb2.Score
    text: str
    message: str
    error_number: int
    error_path: bytes
    notices: _containers.RepeatedScalarFieldContainer[str]
    price: str
    def __init__(self, progress: _Optional[_Union[Progress, _Mapping]] = ..., failure: _Optional[_Union[_device_pb2.Failure, _Mapping]] = ..., probed: _Optional[_Union[Probed, _Mapping]] = ..., replica: _Optional[_Union[Replica, _Mapping]] = ..., report: _Optional[_Union[_device_pb2.Report, _Mapping]] = ..., initialised: _Optional[_Union[Initialised, _Mapping]] = ..., score: _Optional[_Union[_device_pb2.Score, _Mapping]] = ..., text: _Optional[str] = ..., message: _Optional[str] = ..., error_number: _Optional[int] = ..., error_path: _Optional[bytes] = ..., notices: _Optional[_Iterable[str]] = ..., price: _Optional[str] = ...) -> None: ...

class Interrupt(_message.Message):
    __slots__ = ("abandon",)
    ABANDON_FIELD_NUMBER: _ClassVar[int]
    abandon: bool
    def __init__(self, abandon: bool = ...) -> None: ...

class Unload(_message.Message):
    __slots__ = ("folder",)
    FOLDER_FIELD_NUMBER: _ClassVar[int]
    folder: str
    def __init__(self, folder: _Optional[str] = ...) -> None: ...

class Progress(_message.Message):
    __slots__ = ("completed", "loss")
    COMPLETED_FIELD_NUMBER: _ClassVar[int]
    LOSS_FIELD_NUMBER: _ClassVar[int]
    completed: float
    loss: float
    def __init__(self, completed: _Optional[float] = ..., loss: _Optional[float] = ...) -> None: ...

class Trust(_message.Message):
    __slots__ = ("code", "unsandboxed_models", "owner_code", "unsandboxed_code", "secure_only", "max_epsilon")
    CODE_FIELD_NUMBER: _ClassVar[int]
    UNSANDBOXED_MODELS_FIELD_NUMBER: _ClassVar[int]
    OWNER_CODE_FIELD_NUMBER: _ClassVar[int]
    UNSANDBOXED_CODE_FIELD_NUMBER: _ClassVar[int]
    SECURE_ONLY_FIELD_NUMBER: _ClassVar[int]
    MAX_EPSILON_FIELD_NUMBER: _ClassVar[int]
    code: _containers.RepeatedScalarFieldContainer[str]
    unsandboxed_models: bool
    owner_code: bool
    unsandboxed_code: bool
    secure_only: bool
    max_epsilon: float
    def __init__(self, code: _Optional[_Iterable[str]] = ..., unsandboxed_models: bool = ..., owner_code: bool = ..., unsandboxed_code: bool = ..., secure_only: bool = ..., max_epsilon: _Optional[float] = ...) -> None: ...

class Model(_message.Message):
    __slots__ = ("recipe", "script", "trust")
    RECIPE_FIELD_NUMBER: _ClassVar[int]
    SCRIPT_FIELD_NUMBER: _ClassVar[int]
    TRUST_FIELD_NUMBER: _ClassVar[int]
    recipe: str
    script: str
    trust: Trust
    def __init__(self, recipe: _Optional[str] = ..., script: _Optional[str] = ..., trust: _Optional[_Union[Trust, _Mapping]] = ...) -> None: ...

class Probe(_message.Message):
    __slots__ = ("accelerator", "threads", "gpu_memory")
    ACCELERATOR_FIELD_NUMBER: _ClassVar[int]
    THREADS_FIELD_NUMBER: _ClassVar[int]
    GPU_MEMORY_FIELD_NUMBER: _ClassVar[int]
    accelerator: str
    threads: int
    gpu_memory: int
    def __init__(self, accelerator: _Optional[str] = ..., threads: _Optional[int] = ..., gpu_memory: _Optional[int] = ...) -> None: ...

class Probed(_message.Message):
    __slots__ = ("chosen", "others", "torch", "notice")
    CHOSEN_FIELD_NUMBER: _ClassVar[int]
    OTHERS_FIELD_NUMBER: _ClassVar[int]
    TORCH_FIELD_NUMBER: _ClassVar[int]
    NOTICE_FIELD_NUMBER: _ClassVar[int]
    chosen: _device_pb2.Accelerator
    others: _containers.RepeatedScalarFieldContainer[str]
    torch: str
    notice: str
    def __init__(self, chosen: _Optional[_Union[_device_pb2.Accelerator, _Mapping]] = ..., others: _Optional[_Iterable[str]] = ..., torch: _Optional[str] = ..., notice: _Optional[str] = ...) -> None: ...

class Load(_message.Message):
    __slots__ = ("model", "folder", "places")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    FOLDER_FIELD_NUMBER: _ClassVar[int]
    PLACES_FIELD_NUMBER: _ClassVar[int]
    model: Model
    folder: str
    places: Places
    def __init__(self, model: _Optional[_Union[Model, _Mapping]] = ..., folder: _Optional[str] = ..., places: _Optional[_Union[Places, _Mapping]] = ...) -> None: ...

class Places(_message.Message):
    __slots__ = ("data", "running", "environments", "record", "slot", "scratch_bytes", "rounds", "node_config", "linked")
    class LinkedEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    DATA_FIELD_NUMBER: _ClassVar[int]
    RUNNING_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENTS_FIELD_NUMBER: _ClassVar[int]
    RECORD_FIELD_NUMBER: _ClassVar[int]
    SLOT_FIELD_NUMBER: _ClassVar[int]
    SCRATCH_BYTES_FIELD_NUMBER: _ClassVar[int]
    ROUNDS_FIELD_NUMBER: _ClassVar[int]
    NODE_CONFIG_FIELD_NUMBER: _ClassVar[int]
    LINKED_FIELD_NUMBER: _ClassVar[int]
    data: _containers.RepeatedScalarFieldContainer[str]
    running: str
    environments: str
    record: str
    slot: int
    scratch_bytes: int
    rounds: int
    node_config: str
    linked: _containers.ScalarMap[str, str]
    def __init__(self, data: _Optional[_Iterable[str]] = ..., running: _Optional[str] = ..., environments: _Optional[str] = ..., record: _Optional[str] = ..., slot: _Optional[int] = ..., scratch_bytes: _Optional[int] = ..., rounds: _Optional[int] = ..., node_config: _Optional[str] = ..., linked: _Optional[_Mapping[str, str]] = ...) -> None: ...

class Sync(_message.Message):
    __slots__ = ("snapshot", "deltas", "version", "hash", "snapshot_version")
    SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    DELTAS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    HASH_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_VERSION_FIELD_NUMBER: _ClassVar[int]
    snapshot: str
    deltas: _containers.RepeatedScalarFieldContainer[str]
    version: int
    hash: bytes
    snapshot_version: int
    def __init__(self, snapshot: _Optional[str] = ..., deltas: _Optional[_Iterable[str]] = ..., version: _Optional[int] = ..., hash: _Optional[bytes] = ..., snapshot_version: _Optional[int] = ...) -> None: ...

class Replica(_message.Message):
    __slots__ = ("version", "hash")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    HASH_FIELD_NUMBER: _ClassVar[int]
    version: int
    hash: bytes
    def __init__(self, version: _Optional[int] = ..., hash: _Optional[bytes] = ...) -> None: ...

class Train(_message.Message):
    __slots__ = ("assignment", "shards", "local", "output", "shard_samples", "after_kill", "content", "links", "guide")
    ASSIGNMENT_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    LOCAL_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    SHARD_SAMPLES_FIELD_NUMBER: _ClassVar[int]
    AFTER_KILL_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    LINKS_FIELD_NUMBER: _ClassVar[int]
    GUIDE_FIELD_NUMBER: _ClassVar[int]
    assignment: _device_pb2.Assignment
    shards: _containers.RepeatedScalarFieldContainer[str]
    local: _containers.RepeatedScalarFieldContainer[str]
    output: str
    shard_samples: _containers.RepeatedScalarFieldContainer[int]
    after_kill: bool
    content: str
    links: _containers.RepeatedScalarFieldContainer[str]
    guide: str
    def __init__(self, assignment: _Optional[_Union[_device_pb2.Assignment, _Mapping]] = ..., shards: _Optional[_Iterable[str]] = ..., local: _Optional[_Iterable[str]] = ..., output: _Optional[str] = ..., shard_samples: _Optional[_Iterable[int]] = ..., after_kill: bool = ..., content: _Optional[str] = ..., links: _Optional[_Iterable[str]] = ..., guide: _Optional[str] = ...) -> None: ...

class Initialise(_message.Message):
    __slots__ = ("model", "output", "starting_weights", "shard", "metric", "measure_update", "sent")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    STARTING_WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    METRIC_FIELD_NUMBER: _ClassVar[int]
    MEASURE_UPDATE_FIELD_NUMBER: _ClassVar[int]
    SENT_FIELD_NUMBER: _ClassVar[int]
    model: Model
    output: str
    starting_weights: str
    shard: str
    metric: str
    measure_update: bool
    sent: str
    def __init__(self, model: _Optional[_Union[Model, _Mapping]] = ..., output: _Optional[str] = ..., starting_weights: _Optional[str] = ..., shard: _Optional[str] = ..., metric: _Optional[str] = ..., measure_update: bool = ..., sent: _Optional[str] = ...) -> None: ...

class Initialised(_message.Message):
    __slots__ = ("recipe", "layout", "update_bytes", "model_hash")
    RECIPE_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    UPDATE_BYTES_FIELD_NUMBER: _ClassVar[int]
    MODEL_HASH_FIELD_NUMBER: _ClassVar[int]
    recipe: str
    layout: str
    update_bytes: int
    model_hash: bytes
    def __init__(self, recipe: _Optional[str] = ..., layout: _Optional[str] = ..., update_bytes: _Optional[int] = ..., model_hash: _Optional[bytes] = ...) -> None: ...

class Evaluate(_message.Message):
    __slots__ = ("model", "weights", "shards", "shard_samples")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    SHARD_SAMPLES_FIELD_NUMBER: _ClassVar[int]
    model: Model
    weights: str
    shards: _containers.RepeatedScalarFieldContainer[str]
    shard_samples: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, model: _Optional[_Union[Model, _Mapping]] = ..., weights: _Optional[str] = ..., shards: _Optional[_Iterable[str]] = ..., shard_samples: _Optional[_Iterable[int]] = ...) -> None: ...

class Predict(_message.Message):
    __slots__ = ("model", "weights", "samples", "file", "most")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    FILE_FIELD_NUMBER: _ClassVar[int]
    MOST_FIELD_NUMBER: _ClassVar[int]
    model: Model
    weights: str
    samples: str
    file: str
    most: int
    def __init__(self, model: _Optional[_Union[Model, _Mapping]] = ..., weights: _Optional[str] = ..., samples: _Optional[str] = ..., file: _Optional[str] = ..., most: _Optional[int] = ...) -> None: ...

class Export(_message.Message):
    __slots__ = ("model", "weights", "torchscript", "output", "round", "origin", "local_tensors")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    TORCHSCRIPT_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    LOCAL_TENSORS_FIELD_NUMBER: _ClassVar[int]
    model: Model
    weights: str
    torchscript: bool
    output: str
    round: int
    origin: str
    local_tensors: str
    def __init__(self, model: _Optional[_Union[Model, _Mapping]] = ..., weights: _Optional[str] = ..., torchscript: bool = ..., output: _Optional[str] = ..., round: _Optional[int] = ..., origin: _Optional[str] = ..., local_tensors: _Optional[str] = ...) -> None: ...

class Prepare(_message.Message):
    __slots__ = ("settings", "train", "test", "folder", "fewest_devices", "surveys", "starting_weights", "summed")
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    TRAIN_FIELD_NUMBER: _ClassVar[int]
    TEST_FIELD_NUMBER: _ClassVar[int]
    FOLDER_FIELD_NUMBER: _ClassVar[int]
    FEWEST_DEVICES_FIELD_NUMBER: _ClassVar[int]
    SURVEYS_FIELD_NUMBER: _ClassVar[int]
    STARTING_WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    SUMMED_FIELD_NUMBER: _ClassVar[int]
    settings: str
    train: _containers.RepeatedScalarFieldContainer[str]
    test: _containers.RepeatedScalarFieldContainer[str]
    folder: str
    fewest_devices: int
    surveys: _containers.RepeatedScalarFieldContainer[str]
    starting_weights: str
    summed: int
    def __init__(self, settings: _Optional[str] = ..., train: _Optional[_Iterable[str]] = ..., test: _Optional[_Iterable[str]] = ..., folder: _Optional[str] = ..., fewest_devices: _Optional[int] = ..., surveys: _Optional[_Iterable[str]] = ..., starting_weights: _Optional[str] = ..., summed: _Optional[int] = ...) -> None: ...

class Convert(_message.Message):
    __slots__ = ("body", "folder")
    BODY_FIELD_NUMBER: _ClassVar[int]
    FOLDER_FIELD_NUMBER: _ClassVar[int]
    body: str
    folder: str
    def __init__(self, body: _Optional[str] = ..., folder: _Optional[str] = ...) -> None: ...
