from protos.v1 import device_pb2 as _device_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class WorkerRequest(_message.Message):
    __slots__ = ("interrupt", "probe", "load", "sync", "train", "unload", "initialise", "evaluate", "export")
    INTERRUPT_FIELD_NUMBER: _ClassVar[int]
    PROBE_FIELD_NUMBER: _ClassVar[int]
    LOAD_FIELD_NUMBER: _ClassVar[int]
    SYNC_FIELD_NUMBER: _ClassVar[int]
    TRAIN_FIELD_NUMBER: _ClassVar[int]
    UNLOAD_FIELD_NUMBER: _ClassVar[int]
    INITIALISE_FIELD_NUMBER: _ClassVar[int]
    EVALUATE_FIELD_NUMBER: _ClassVar[int]
    EXPORT_FIELD_NUMBER: _ClassVar[int]
    interrupt: bool
    probe: Probe
    load: Load
    sync: Sync
    train: Train
    unload: bool
    initialise: Initialise
    evaluate: Evaluate
    export: Export
    def __init__(self, interrupt: bool = ..., probe: _Optional[_Union[Probe, _Mapping]] = ..., load: _Optional[_Union[Load, _Mapping]] = ..., sync: _Optional[_Union[Sync, _Mapping]] = ..., train: _Optional[_Union[Train, _Mapping]] = ..., unload: bool = ..., initialise: _Optional[_Union[Initialise, _Mapping]] = ..., evaluate: _Optional[_Union[Evaluate, _Mapping]] = ..., export: _Optional[_Union[Export, _Mapping]] = ...) -> None: ...

class WorkerReply(_message.Message):
    __slots__ = ("progress", "failure", "probed", "replica", "report", "layout", "score", "error_number")
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    PROBED_FIELD_NUMBER: _ClassVar[int]
    REPLICA_FIELD_NUMBER: _ClassVar[int]
    REPORT_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    ERROR_NUMBER_FIELD_NUMBER: _ClassVar[int]
    progress: float
    failure: _device_pb2.Failure
    probed: Probed
    replica: Replica
    report: _device_pb2.Report
    layout: str
    score: _device_pb2.Score
    error_number: int
    def __init__(self, progress: _Optional[float] = ..., failure: _Optional[_Union[_device_pb2.Failure, _Mapping]] = ..., probed: _Optional[_Union[Probed, _Mapping]] = ..., replica: _Optional[_Union[Replica, _Mapping]] = ..., report: _Optional[_Union[_device_pb2.Report, _Mapping]] = ..., layout: _Optional[str] = ..., score: _Optional[_Union[_device_pb2.Score, _Mapping]] = ..., error_number: _Optional[int] = ...) -> None: ...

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
    __slots__ = ("recipe", "folder")
    RECIPE_FIELD_NUMBER: _ClassVar[int]
    FOLDER_FIELD_NUMBER: _ClassVar[int]
    recipe: str
    folder: str
    def __init__(self, recipe: _Optional[str] = ..., folder: _Optional[str] = ...) -> None: ...

class Sync(_message.Message):
    __slots__ = ("snapshot", "deltas", "version", "hash")
    SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    DELTAS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    HASH_FIELD_NUMBER: _ClassVar[int]
    snapshot: str
    deltas: _containers.RepeatedScalarFieldContainer[str]
    version: int
    hash: bytes
    def __init__(self, snapshot: _Optional[str] = ..., deltas: _Optional[_Iterable[str]] = ..., version: _Optional[int] = ..., hash: _Optional[bytes] = ...) -> None: ...

class Replica(_message.Message):
    __slots__ = ("version", "hash")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    HASH_FIELD_NUMBER: _ClassVar[int]
    version: int
    hash: bytes
    def __init__(self, version: _Optional[int] = ..., hash: _Optional[bytes] = ...) -> None: ...

class Train(_message.Message):
    __slots__ = ("assignment", "shards", "local", "output")
    ASSIGNMENT_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    LOCAL_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    assignment: _device_pb2.Assignment
    shards: _containers.RepeatedScalarFieldContainer[str]
    local: str
    output: str
    def __init__(self, assignment: _Optional[_Union[_device_pb2.Assignment, _Mapping]] = ..., shards: _Optional[_Iterable[str]] = ..., local: _Optional[str] = ..., output: _Optional[str] = ...) -> None: ...

class Initialise(_message.Message):
    __slots__ = ("recipe", "output")
    RECIPE_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    recipe: str
    output: str
    def __init__(self, recipe: _Optional[str] = ..., output: _Optional[str] = ...) -> None: ...

class Evaluate(_message.Message):
    __slots__ = ("recipe", "weights", "shards")
    RECIPE_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    recipe: str
    weights: str
    shards: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, recipe: _Optional[str] = ..., weights: _Optional[str] = ..., shards: _Optional[_Iterable[str]] = ...) -> None: ...

class Export(_message.Message):
    __slots__ = ("recipe", "weights", "torchscript", "output")
    RECIPE_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    TORCHSCRIPT_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    recipe: str
    weights: str
    torchscript: bool
    output: str
    def __init__(self, recipe: _Optional[str] = ..., weights: _Optional[str] = ..., torchscript: bool = ..., output: _Optional[str] = ...) -> None: ...
