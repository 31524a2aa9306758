from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Caller(_message.Message):
    __slots__ = ("invite_secret", "public_key", "signature")
    INVITE_SECRET_FIELD_NUMBER: _ClassVar[int]
    PUBLIC_KEY_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    invite_secret: bytes
    public_key: bytes
    signature: bytes
    def __init__(self, invite_secret: _Optional[bytes] = ..., public_key: _Optional[bytes] = ..., signature: _Optional[bytes] = ...) -> None: ...

class DescribeWheelRequest(_message.Message):
    __slots__ = ("caller",)
    CALLER_FIELD_NUMBER: _ClassVar[int]
    caller: Caller
    def __init__(self, caller: _Optional[_Union[Caller, _Mapping]] = ...) -> None: ...

class DescribeWheelReply(_message.Message):
    __slots__ = ("version", "file_name", "sha256", "invite_refusal")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    FILE_NAME_FIELD_NUMBER: _ClassVar[int]
    SHA256_FIELD_NUMBER: _ClassVar[int]
    INVITE_REFUSAL_FIELD_NUMBER: _ClassVar[int]
    version: str
    file_name: str
    sha256: bytes
    invite_refusal: str
    def __init__(self, version: _Optional[str] = ..., file_name: _Optional[str] = ..., sha256: _Optional[bytes] = ..., invite_refusal: _Optional[str] = ...) -> None: ...

class DownloadWheelRequest(_message.Message):
    __slots__ = ("caller", "sha256")
    CALLER_FIELD_NUMBER: _ClassVar[int]
    SHA256_FIELD_NUMBER: _ClassVar[int]
    caller: Caller
    sha256: bytes
    def __init__(self, caller: _Optional[_Union[Caller, _Mapping]] = ..., sha256: _Optional[bytes] = ...) -> None: ...

class DownloadWheelReply(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...
