from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Code(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    CODE_UNSPECIFIED: _ClassVar[Code]
    READY: _ClassVar[Code]
    ABSENT: _ClassVar[Code]
    UNAPPROVED: _ClassVar[Code]
    APPROVAL_OUTDATED: _ClassVar[Code]
    FILES_UNREADABLE: _ClassVar[Code]
    CANNOT_RECORD: _ClassVar[Code]
    WITHDRAWN: _ClassVar[Code]
    AGAINST_POLICY: _ClassVar[Code]
    DATA_CHANGED: _ClassVar[Code]
    BAD_PLAN: _ClassVar[Code]
    BAD_REQUEST: _ClassVar[Code]
    TOO_MANY_ROUNDS: _ClassVar[Code]
    BAD_REPLY: _ClassVar[Code]
    COMPUTATION_FAILED: _ClassVar[Code]
    BAD_KEY: _ClassVar[Code]
    TOO_SMALL: _ClassVar[Code]

class State(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    STATE_UNSPECIFIED: _ClassVar[State]
    WAITING: _ClassVar[State]
    RUNNING: _ClassVar[State]
    FINISHED: _ClassVar[State]
    FAILED: _ClassVar[State]
    CANCELLED: _ClassVar[State]
    BLINDED: _ClassVar[State]
CODE_UNSPECIFIED: Code
READY: Code
ABSENT: Code
UNAPPROVED: Code
APPROVAL_OUTDATED: Code
FILES_UNREADABLE: Code
CANNOT_RECORD: Code
WITHDRAWN: Code
AGAINST_POLICY: Code
DATA_CHANGED: Code
BAD_PLAN: Code
BAD_REQUEST: Code
TOO_MANY_ROUNDS: Code
BAD_REPLY: Code
COMPUTATION_FAILED: Code
BAD_KEY: Code
TOO_SMALL: Code
STATE_UNSPECIFIED: State
WAITING: State
RUNNING: State
FINISHED: State
FAILED: State
CANCELLED: State
BLINDED: State

class Empty(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Frame(_message.Message):
    __slots__ = ("size", "data")
    SIZE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    size: int
    data: bytes
    def __init__(self, size: _Optional[int] = ..., data: _Optional[bytes] = ...) -> None: ...

class Array(_message.Message):
    __slots__ = ("name", "dtype", "shape", "data")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    name: str
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    data: bytes
    def __init__(self, name: _Optional[str] = ..., dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., data: _Optional[bytes] = ...) -> None: ...

class Record(_message.Message):
    __slots__ = ("arrays", "parts")
    class PartsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: bytes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
    ARRAYS_FIELD_NUMBER: _ClassVar[int]
    PARTS_FIELD_NUMBER: _ClassVar[int]
    arrays: _containers.RepeatedCompositeFieldContainer[Array]
    parts: _containers.ScalarMap[str, bytes]
    def __init__(self, arrays: _Optional[_Iterable[_Union[Array, _Mapping]]] = ..., parts: _Optional[_Mapping[str, bytes]] = ...) -> None: ...

class ToSite(_message.Message):
    __slots__ = ("run", "ping", "offer", "request", "ending", "forget", "contexts", "keys")
    class KeysEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: RunKey
        def __init__(self, key: _Optional[int] = ..., value: _Optional[_Union[RunKey, _Mapping]] = ...) -> None: ...
    RUN_FIELD_NUMBER: _ClassVar[int]
    PING_FIELD_NUMBER: _ClassVar[int]
    OFFER_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    ENDING_FIELD_NUMBER: _ClassVar[int]
    FORGET_FIELD_NUMBER: _ClassVar[int]
    CONTEXTS_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    run: str
    ping: Empty
    offer: Offer
    request: Request
    ending: Ending
    forget: _containers.RepeatedScalarFieldContainer[bytes]
    contexts: _containers.RepeatedCompositeFieldContainer[Context]
    keys: _containers.MessageMap[int, RunKey]
    def __init__(self, run: _Optional[str] = ..., ping: _Optional[_Union[Empty, _Mapping]] = ..., offer: _Optional[_Union[Offer, _Mapping]] = ..., request: _Optional[_Union[Request, _Mapping]] = ..., ending: _Optional[_Union[Ending, _Mapping]] = ..., forget: _Optional[_Iterable[bytes]] = ..., contexts: _Optional[_Iterable[_Union[Context, _Mapping]]] = ..., keys: _Optional[_Mapping[int, RunKey]] = ...) -> None: ...

class FromSite(_message.Message):
    __slots__ = ("run", "pong", "standing", "reply", "ending_received")
    RUN_FIELD_NUMBER: _ClassVar[int]
    PONG_FIELD_NUMBER: _ClassVar[int]
    STANDING_FIELD_NUMBER: _ClassVar[int]
    REPLY_FIELD_NUMBER: _ClassVar[int]
    ENDING_RECEIVED_FIELD_NUMBER: _ClassVar[int]
    run: str
    pong: Empty
    standing: Standing
    reply: Reply
    ending_received: Empty
    def __init__(self, run: _Optional[str] = ..., pong: _Optional[_Union[Empty, _Mapping]] = ..., standing: _Optional[_Union[Standing, _Mapping]] = ..., reply: _Optional[_Union[Reply, _Mapping]] = ..., ending_received: _Optional[_Union[Empty, _Mapping]] = ...) -> None: ...

class Offer(_message.Message):
    __slots__ = ("plan", "analyst")
    PLAN_FIELD_NUMBER: _ClassVar[int]
    ANALYST_FIELD_NUMBER: _ClassVar[int]
    plan: str
    analyst: str
    def __init__(self, plan: _Optional[str] = ..., analyst: _Optional[str] = ...) -> None: ...

class Context(_message.Message):
    __slots__ = ("digest", "record")
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    RECORD_FIELD_NUMBER: _ClassVar[int]
    digest: bytes
    record: Record
    def __init__(self, digest: _Optional[bytes] = ..., record: _Optional[_Union[Record, _Mapping]] = ...) -> None: ...

class Request(_message.Message):
    __slots__ = ("ticket", "query", "record", "absent")
    TICKET_FIELD_NUMBER: _ClassVar[int]
    QUERY_FIELD_NUMBER: _ClassVar[int]
    RECORD_FIELD_NUMBER: _ClassVar[int]
    ABSENT_FIELD_NUMBER: _ClassVar[int]
    ticket: int
    query: str
    record: Record
    absent: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, ticket: _Optional[int] = ..., query: _Optional[str] = ..., record: _Optional[_Union[Record, _Mapping]] = ..., absent: _Optional[_Iterable[int]] = ...) -> None: ...

class Ending(_message.Message):
    __slots__ = ("state", "findings")
    STATE_FIELD_NUMBER: _ClassVar[int]
    FINDINGS_FIELD_NUMBER: _ClassVar[int]
    state: State
    findings: Findings
    def __init__(self, state: _Optional[_Union[State, str]] = ..., findings: _Optional[_Union[Findings, _Mapping]] = ...) -> None: ...

class Standing(_message.Message):
    __slots__ = ("code", "fingerprint", "key")
    CODE_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    code: Code
    fingerprint: bytes
    key: RunKey
    def __init__(self, code: _Optional[_Union[Code, str]] = ..., fingerprint: _Optional[bytes] = ..., key: _Optional[_Union[RunKey, _Mapping]] = ...) -> None: ...

class RunKey(_message.Message):
    __slots__ = ("public_key", "signature", "certificate")
    PUBLIC_KEY_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    CERTIFICATE_FIELD_NUMBER: _ClassVar[int]
    public_key: bytes
    signature: bytes
    certificate: bytes
    def __init__(self, public_key: _Optional[bytes] = ..., signature: _Optional[bytes] = ..., certificate: _Optional[bytes] = ...) -> None: ...

class Reply(_message.Message):
    __slots__ = ("ticket", "record")
    TICKET_FIELD_NUMBER: _ClassVar[int]
    RECORD_FIELD_NUMBER: _ClassVar[int]
    ticket: int
    record: Record
    def __init__(self, ticket: _Optional[int] = ..., record: _Optional[_Union[Record, _Mapping]] = ...) -> None: ...

class Submission(_message.Message):
    __slots__ = ("plan", "feasibility")
    class Feasibility(_message.Message):
        __slots__ = ("order",)
        ORDER_FIELD_NUMBER: _ClassVar[int]
        order: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, order: _Optional[_Iterable[str]] = ...) -> None: ...
    PLAN_FIELD_NUMBER: _ClassVar[int]
    FEASIBILITY_FIELD_NUMBER: _ClassVar[int]
    plan: str
    feasibility: Submission.Feasibility
    def __init__(self, plan: _Optional[str] = ..., feasibility: _Optional[_Union[Submission.Feasibility, _Mapping]] = ...) -> None: ...

class RunId(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class RunStatus(_message.Message):
    __slots__ = ("id", "name", "plan_hash", "submitted", "state", "stages", "awaited", "deadline", "problem", "input_fault", "feasibility", "left_out", "can_spare")
    class Stage(_message.Message):
        __slots__ = ("name", "rounds")
        NAME_FIELD_NUMBER: _ClassVar[int]
        ROUNDS_FIELD_NUMBER: _ClassVar[int]
        name: str
        rounds: int
        def __init__(self, name: _Optional[str] = ..., rounds: _Optional[int] = ...) -> None: ...
    class Awaited(_message.Message):
        __slots__ = ("site", "code", "reason")
        SITE_FIELD_NUMBER: _ClassVar[int]
        CODE_FIELD_NUMBER: _ClassVar[int]
        REASON_FIELD_NUMBER: _ClassVar[int]
        site: str
        code: Code
        reason: str
        def __init__(self, site: _Optional[str] = ..., code: _Optional[_Union[Code, str]] = ..., reason: _Optional[str] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PLAN_HASH_FIELD_NUMBER: _ClassVar[int]
    SUBMITTED_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    STAGES_FIELD_NUMBER: _ClassVar[int]
    AWAITED_FIELD_NUMBER: _ClassVar[int]
    DEADLINE_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    INPUT_FAULT_FIELD_NUMBER: _ClassVar[int]
    FEASIBILITY_FIELD_NUMBER: _ClassVar[int]
    LEFT_OUT_FIELD_NUMBER: _ClassVar[int]
    CAN_SPARE_FIELD_NUMBER: _ClassVar[int]
    id: str
    name: str
    plan_hash: str
    submitted: int
    state: State
    stages: _containers.RepeatedCompositeFieldContainer[RunStatus.Stage]
    awaited: _containers.RepeatedCompositeFieldContainer[RunStatus.Awaited]
    deadline: int
    problem: str
    input_fault: bool
    feasibility: bool
    left_out: _containers.RepeatedCompositeFieldContainer[RunStatus.Awaited]
    can_spare: bool
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., plan_hash: _Optional[str] = ..., submitted: _Optional[int] = ..., state: _Optional[_Union[State, str]] = ..., stages: _Optional[_Iterable[_Union[RunStatus.Stage, _Mapping]]] = ..., awaited: _Optional[_Iterable[_Union[RunStatus.Awaited, _Mapping]]] = ..., deadline: _Optional[int] = ..., problem: _Optional[str] = ..., input_fault: _Optional[bool] = ..., feasibility: _Optional[bool] = ..., left_out: _Optional[_Iterable[_Union[RunStatus.Awaited, _Mapping]]] = ..., can_spare: _Optional[bool] = ...) -> None: ...

class Findings(_message.Message):
    __slots__ = ("results", "model", "feasibility", "diagnostics")
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    FEASIBILITY_FIELD_NUMBER: _ClassVar[int]
    DIAGNOSTICS_FIELD_NUMBER: _ClassVar[int]
    results: bytes
    model: bytes
    feasibility: bytes
    diagnostics: bytes
    def __init__(self, results: _Optional[bytes] = ..., model: _Optional[bytes] = ..., feasibility: _Optional[bytes] = ..., diagnostics: _Optional[bytes] = ...) -> None: ...
