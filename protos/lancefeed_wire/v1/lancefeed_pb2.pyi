from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Compression(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    NONE: _ClassVar[Compression]
    LZ4: _ClassVar[Compression]
    ZSTD: _ClassVar[Compression]
NONE: Compression
LZ4: Compression
ZSTD: Compression

class ListRequest(_message.Message):
    __slots__ = ("folder",)
    FOLDER_FIELD_NUMBER: _ClassVar[int]
    folder: str
    def __init__(self, folder: _Optional[str] = ...) -> None: ...

class ListResponse(_message.Message):
    __slots__ = ("datasets",)
    class Dataset(_message.Message):
        __slots__ = ("name", "version", "rows", "error")
        NAME_FIELD_NUMBER: _ClassVar[int]
        VERSION_FIELD_NUMBER: _ClassVar[int]
        ROWS_FIELD_NUMBER: _ClassVar[int]
        ERROR_FIELD_NUMBER: _ClassVar[int]
        name: str
        version: int
        rows: int
        error: str
        def __init__(self, name: _Optional[str] = ..., version: _Optional[int] = ..., rows: _Optional[int] = ..., error: _Optional[str] = ...) -> None: ...
    DATASETS_FIELD_NUMBER: _ClassVar[int]
    datasets: _containers.RepeatedCompositeFieldContainer[ListResponse.Dataset]
    def __init__(self, datasets: _Optional[_Iterable[_Union[ListResponse.Dataset, _Mapping]]] = ...) -> None: ...

class Query(_message.Message):
    __slots__ = ("dataset", "version", "tag", "snapshot", "clauses", "identity", "job")
    DATASET_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    TAG_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    CLAUSES_FIELD_NUMBER: _ClassVar[int]
    IDENTITY_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    dataset: str
    version: int
    tag: str
    snapshot: str
    clauses: _containers.RepeatedCompositeFieldContainer[Clause]
    identity: str
    job: str
    def __init__(self, dataset: _Optional[str] = ..., version: _Optional[int] = ..., tag: _Optional[str] = ..., snapshot: _Optional[str] = ..., clauses: _Optional[_Iterable[_Union[Clause, _Mapping]]] = ..., identity: _Optional[str] = ..., job: _Optional[str] = ...) -> None: ...

class Clause(_message.Message):
    __slots__ = ("protocol", "filter", "select", "transform", "sample", "pack", "constant", "context", "weigh", "classify", "join", "history")
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    FILTER_FIELD_NUMBER: _ClassVar[int]
    SELECT_FIELD_NUMBER: _ClassVar[int]
    TRANSFORM_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_FIELD_NUMBER: _ClassVar[int]
    PACK_FIELD_NUMBER: _ClassVar[int]
    CONSTANT_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    WEIGH_FIELD_NUMBER: _ClassVar[int]
    CLASSIFY_FIELD_NUMBER: _ClassVar[int]
    JOIN_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    protocol: Protocol
    filter: str
    select: Select
    transform: Transform
    sample: Sample
    pack: Pack
    constant: Constant
    context: Context
    weigh: Weigh
    classify: Classify
    join: Join
    history: History
    def __init__(self, protocol: _Optional[_Union[Protocol, _Mapping]] = ..., filter: _Optional[str] = ..., select: _Optional[_Union[Select, _Mapping]] = ..., transform: _Optional[_Union[Transform, _Mapping]] = ..., sample: _Optional[_Union[Sample, _Mapping]] = ..., pack: _Optional[_Union[Pack, _Mapping]] = ..., constant: _Optional[_Union[Constant, _Mapping]] = ..., context: _Optional[_Union[Context, _Mapping]] = ..., weigh: _Optional[_Union[Weigh, _Mapping]] = ..., classify: _Optional[_Union[Classify, _Mapping]] = ..., join: _Optional[_Union[Join, _Mapping]] = ..., history: _Optional[_Union[History, _Mapping]] = ...) -> None: ...

class Protocol(_message.Message):
    __slots__ = ("number", "release")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    RELEASE_FIELD_NUMBER: _ClassVar[int]
    number: int
    release: str
    def __init__(self, number: _Optional[int] = ..., release: _Optional[str] = ...) -> None: ...

class Sample(_message.Message):
    __slots__ = ("seed", "start", "stop", "by", "by_position")
    SEED_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    BY_FIELD_NUMBER: _ClassVar[int]
    BY_POSITION_FIELD_NUMBER: _ClassVar[int]
    seed: int
    start: float
    stop: float
    by: str
    by_position: bool
    def __init__(self, seed: _Optional[int] = ..., start: _Optional[float] = ..., stop: _Optional[float] = ..., by: _Optional[str] = ..., by_position: bool = ...) -> None: ...

class Weigh(_message.Message):
    __slots__ = ("sql", "by", "values", "weights")
    SQL_FIELD_NUMBER: _ClassVar[int]
    BY_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    sql: str
    by: str
    values: _containers.RepeatedScalarFieldContainer[str]
    weights: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, sql: _Optional[str] = ..., by: _Optional[str] = ..., values: _Optional[_Iterable[str]] = ..., weights: _Optional[_Iterable[float]] = ...) -> None: ...

class Classify(_message.Message):
    __slots__ = ("columns", "boundaries", "sizes", "constant")
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    BOUNDARIES_FIELD_NUMBER: _ClassVar[int]
    SIZES_FIELD_NUMBER: _ClassVar[int]
    CONSTANT_FIELD_NUMBER: _ClassVar[int]
    columns: _containers.RepeatedScalarFieldContainer[str]
    boundaries: _containers.RepeatedScalarFieldContainer[int]
    sizes: _containers.RepeatedScalarFieldContainer[int]
    constant: int
    def __init__(self, columns: _Optional[_Iterable[str]] = ..., boundaries: _Optional[_Iterable[int]] = ..., sizes: _Optional[_Iterable[int]] = ..., constant: _Optional[int] = ...) -> None: ...

class Pack(_message.Message):
    __slots__ = ("columns", "length", "eos", "whole", "lengths", "overlong", "bos", "padding", "seed", "masks_errors", "carry")
    class Overlong(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        REFUSE: _ClassVar[Pack.Overlong]
        TRUNCATE: _ClassVar[Pack.Overlong]
        DROP: _ClassVar[Pack.Overlong]
        SPLIT: _ClassVar[Pack.Overlong]
    REFUSE: Pack.Overlong
    TRUNCATE: Pack.Overlong
    DROP: Pack.Overlong
    SPLIT: Pack.Overlong
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    EOS_FIELD_NUMBER: _ClassVar[int]
    WHOLE_FIELD_NUMBER: _ClassVar[int]
    LENGTHS_FIELD_NUMBER: _ClassVar[int]
    OVERLONG_FIELD_NUMBER: _ClassVar[int]
    BOS_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    MASKS_ERRORS_FIELD_NUMBER: _ClassVar[int]
    CARRY_FIELD_NUMBER: _ClassVar[int]
    columns: _containers.RepeatedScalarFieldContainer[str]
    length: int
    eos: _containers.RepeatedScalarFieldContainer[str]
    whole: bool
    lengths: str
    overlong: Pack.Overlong
    bos: _containers.RepeatedScalarFieldContainer[str]
    padding: _containers.RepeatedScalarFieldContainer[str]
    seed: int
    masks_errors: bool
    carry: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, columns: _Optional[_Iterable[str]] = ..., length: _Optional[int] = ..., eos: _Optional[_Iterable[str]] = ..., whole: bool = ..., lengths: _Optional[str] = ..., overlong: _Optional[_Union[Pack.Overlong, str]] = ..., bos: _Optional[_Iterable[str]] = ..., padding: _Optional[_Iterable[str]] = ..., seed: _Optional[int] = ..., masks_errors: bool = ..., carry: _Optional[_Iterable[str]] = ...) -> None: ...

class Context(_message.Message):
    __slots__ = ("columns", "by", "spans_samples", "order_by", "by_place")
    class Column(_message.Message):
        __slots__ = ("name", "offsets")
        NAME_FIELD_NUMBER: _ClassVar[int]
        OFFSETS_FIELD_NUMBER: _ClassVar[int]
        name: str
        offsets: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, name: _Optional[str] = ..., offsets: _Optional[_Iterable[int]] = ...) -> None: ...
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    BY_FIELD_NUMBER: _ClassVar[int]
    SPANS_SAMPLES_FIELD_NUMBER: _ClassVar[int]
    ORDER_BY_FIELD_NUMBER: _ClassVar[int]
    BY_PLACE_FIELD_NUMBER: _ClassVar[int]
    columns: _containers.RepeatedCompositeFieldContainer[Context.Column]
    by: str
    spans_samples: bool
    order_by: str
    by_place: bool
    def __init__(self, columns: _Optional[_Iterable[_Union[Context.Column, _Mapping]]] = ..., by: _Optional[str] = ..., spans_samples: bool = ..., order_by: _Optional[str] = ..., by_place: bool = ...) -> None: ...

class History(_message.Message):
    __slots__ = ("columns", "rows", "by", "order_by")
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    BY_FIELD_NUMBER: _ClassVar[int]
    ORDER_BY_FIELD_NUMBER: _ClassVar[int]
    columns: _containers.RepeatedScalarFieldContainer[str]
    rows: int
    by: str
    order_by: str
    def __init__(self, columns: _Optional[_Iterable[str]] = ..., rows: _Optional[int] = ..., by: _Optional[str] = ..., order_by: _Optional[str] = ...) -> None: ...

class Join(_message.Message):
    __slots__ = ("other", "on", "right_on", "prefix", "missing")
    class Missing(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        RAISE: _ClassVar[Join.Missing]
        NULLS: _ClassVar[Join.Missing]
        DROP_ROW: _ClassVar[Join.Missing]
        DROP_ITEM: _ClassVar[Join.Missing]
    RAISE: Join.Missing
    NULLS: Join.Missing
    DROP_ROW: Join.Missing
    DROP_ITEM: Join.Missing
    OTHER_FIELD_NUMBER: _ClassVar[int]
    ON_FIELD_NUMBER: _ClassVar[int]
    RIGHT_ON_FIELD_NUMBER: _ClassVar[int]
    PREFIX_FIELD_NUMBER: _ClassVar[int]
    MISSING_FIELD_NUMBER: _ClassVar[int]
    other: Query
    on: str
    right_on: str
    prefix: str
    missing: Join.Missing
    def __init__(self, other: _Optional[_Union[Query, _Mapping]] = ..., on: _Optional[str] = ..., right_on: _Optional[str] = ..., prefix: _Optional[str] = ..., missing: _Optional[_Union[Join.Missing, str]] = ...) -> None: ...

class Constant(_message.Message):
    __slots__ = ("name", "value", "empty_list")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    EMPTY_LIST_FIELD_NUMBER: _ClassVar[int]
    name: str
    value: int
    empty_list: bytes
    def __init__(self, name: _Optional[str] = ..., value: _Optional[int] = ..., empty_list: _Optional[bytes] = ...) -> None: ...

class Transform(_message.Message):
    __slots__ = ("name", "arguments", "version")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    name: str
    arguments: str
    version: str
    def __init__(self, name: _Optional[str] = ..., arguments: _Optional[str] = ..., version: _Optional[str] = ...) -> None: ...

class Select(_message.Message):
    __slots__ = ("columns",)
    class Column(_message.Message):
        __slots__ = ("name", "expression")
        NAME_FIELD_NUMBER: _ClassVar[int]
        EXPRESSION_FIELD_NUMBER: _ClassVar[int]
        name: str
        expression: str
        def __init__(self, name: _Optional[str] = ..., expression: _Optional[str] = ...) -> None: ...
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    columns: _containers.RepeatedCompositeFieldContainer[Select.Column]
    def __init__(self, columns: _Optional[_Iterable[_Union[Select.Column, _Mapping]]] = ...) -> None: ...

class PlanRequest(_message.Message):
    __slots__ = ("query", "measure", "explain", "lengths_of", "progress", "origins_of", "may_decline", "rest_of", "rest_epoch", "statistics", "longest", "offsets_of")
    QUERY_FIELD_NUMBER: _ClassVar[int]
    MEASURE_FIELD_NUMBER: _ClassVar[int]
    EXPLAIN_FIELD_NUMBER: _ClassVar[int]
    LENGTHS_OF_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    ORIGINS_OF_FIELD_NUMBER: _ClassVar[int]
    MAY_DECLINE_FIELD_NUMBER: _ClassVar[int]
    REST_OF_FIELD_NUMBER: _ClassVar[int]
    REST_EPOCH_FIELD_NUMBER: _ClassVar[int]
    STATISTICS_FIELD_NUMBER: _ClassVar[int]
    LONGEST_FIELD_NUMBER: _ClassVar[int]
    OFFSETS_OF_FIELD_NUMBER: _ClassVar[int]
    query: Query
    measure: bool
    explain: bool
    lengths_of: str
    progress: bool
    origins_of: ReadRequest
    may_decline: bool
    rest_of: Order
    rest_epoch: int
    statistics: Statistics
    longest: bool
    offsets_of: ReadRequest
    def __init__(self, query: _Optional[_Union[Query, _Mapping]] = ..., measure: bool = ..., explain: bool = ..., lengths_of: _Optional[str] = ..., progress: bool = ..., origins_of: _Optional[_Union[ReadRequest, _Mapping]] = ..., may_decline: bool = ..., rest_of: _Optional[_Union[Order, _Mapping]] = ..., rest_epoch: _Optional[int] = ..., statistics: _Optional[_Union[Statistics, _Mapping]] = ..., longest: bool = ..., offsets_of: _Optional[_Union[ReadRequest, _Mapping]] = ...) -> None: ...

class Statistics(_message.Message):
    __slots__ = ("order", "epoch", "fills", "counts")
    class Counts(_message.Message):
        __slots__ = ("min_count", "top")
        MIN_COUNT_FIELD_NUMBER: _ClassVar[int]
        TOP_FIELD_NUMBER: _ClassVar[int]
        min_count: int
        top: int
        def __init__(self, min_count: _Optional[int] = ..., top: _Optional[int] = ...) -> None: ...
    ORDER_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    FILLS_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    order: Order
    epoch: int
    fills: _containers.RepeatedCompositeFieldContainer[FetchRequest.Fill]
    counts: Statistics.Counts
    def __init__(self, order: _Optional[_Union[Order, _Mapping]] = ..., epoch: _Optional[int] = ..., fills: _Optional[_Iterable[_Union[FetchRequest.Fill, _Mapping]]] = ..., counts: _Optional[_Union[Statistics.Counts, _Mapping]] = ...) -> None: ...

class PlanResponse(_message.Message):
    __slots__ = ("version", "snapshot", "schema", "rows", "window_rows", "row_bytes", "explanation", "indexes", "identity", "branch", "transform_versions", "progress", "unreadable", "warnings", "row_seconds", "origins", "packed_items", "shares_reads", "has_disk_cache", "has_moved_rows", "drawn_rows", "classes", "rest", "statistics", "refusal", "longest", "offsets")
    class Class(_message.Message):
        __slots__ = ("name", "rows", "bucket")
        NAME_FIELD_NUMBER: _ClassVar[int]
        ROWS_FIELD_NUMBER: _ClassVar[int]
        BUCKET_FIELD_NUMBER: _ClassVar[int]
        name: str
        rows: int
        bucket: int
        def __init__(self, name: _Optional[str] = ..., rows: _Optional[int] = ..., bucket: _Optional[int] = ...) -> None: ...
    VERSION_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    SCHEMA_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    WINDOW_ROWS_FIELD_NUMBER: _ClassVar[int]
    ROW_BYTES_FIELD_NUMBER: _ClassVar[int]
    EXPLANATION_FIELD_NUMBER: _ClassVar[int]
    INDEXES_FIELD_NUMBER: _ClassVar[int]
    IDENTITY_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    TRANSFORM_VERSIONS_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    UNREADABLE_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    ROW_SECONDS_FIELD_NUMBER: _ClassVar[int]
    ORIGINS_FIELD_NUMBER: _ClassVar[int]
    PACKED_ITEMS_FIELD_NUMBER: _ClassVar[int]
    SHARES_READS_FIELD_NUMBER: _ClassVar[int]
    HAS_DISK_CACHE_FIELD_NUMBER: _ClassVar[int]
    HAS_MOVED_ROWS_FIELD_NUMBER: _ClassVar[int]
    DRAWN_ROWS_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    REST_FIELD_NUMBER: _ClassVar[int]
    STATISTICS_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    LONGEST_FIELD_NUMBER: _ClassVar[int]
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    version: int
    snapshot: str
    schema: bytes
    rows: int
    window_rows: int
    row_bytes: int
    explanation: str
    indexes: _containers.RepeatedScalarFieldContainer[str]
    identity: str
    branch: str
    transform_versions: _containers.RepeatedScalarFieldContainer[str]
    progress: float
    unreadable: _containers.RepeatedScalarFieldContainer[str]
    warnings: _containers.RepeatedScalarFieldContainer[str]
    row_seconds: float
    origins: bytes
    packed_items: int
    shares_reads: bool
    has_disk_cache: bool
    has_moved_rows: bool
    drawn_rows: int
    classes: _containers.RepeatedCompositeFieldContainer[PlanResponse.Class]
    rest: Sequel
    statistics: bytes
    refusal: str
    longest: float
    offsets: bytes
    def __init__(self, version: _Optional[int] = ..., snapshot: _Optional[str] = ..., schema: _Optional[bytes] = ..., rows: _Optional[int] = ..., window_rows: _Optional[int] = ..., row_bytes: _Optional[int] = ..., explanation: _Optional[str] = ..., indexes: _Optional[_Iterable[str]] = ..., identity: _Optional[str] = ..., branch: _Optional[str] = ..., transform_versions: _Optional[_Iterable[str]] = ..., progress: _Optional[float] = ..., unreadable: _Optional[_Iterable[str]] = ..., warnings: _Optional[_Iterable[str]] = ..., row_seconds: _Optional[float] = ..., origins: _Optional[bytes] = ..., packed_items: _Optional[int] = ..., shares_reads: bool = ..., has_disk_cache: bool = ..., has_moved_rows: bool = ..., drawn_rows: _Optional[int] = ..., classes: _Optional[_Iterable[_Union[PlanResponse.Class, _Mapping]]] = ..., rest: _Optional[_Union[Sequel, _Mapping]] = ..., statistics: _Optional[bytes] = ..., refusal: _Optional[str] = ..., longest: _Optional[float] = ..., offsets: _Optional[bytes] = ...) -> None: ...

class Order(_message.Message):
    __slots__ = ("stages", "split", "first_epoch")
    STAGES_FIELD_NUMBER: _ClassVar[int]
    SPLIT_FIELD_NUMBER: _ClassVar[int]
    FIRST_EPOCH_FIELD_NUMBER: _ClassVar[int]
    stages: _containers.RepeatedCompositeFieldContainer[Stage]
    split: Split
    first_epoch: int
    def __init__(self, stages: _Optional[_Iterable[_Union[Stage, _Mapping]]] = ..., split: _Optional[_Union[Split, _Mapping]] = ..., first_epoch: _Optional[int] = ...) -> None: ...

class Stage(_message.Message):
    __slots__ = ("slice", "repeat", "shuffle", "batch", "mix", "bucket", "spread", "schedule", "rebatch", "reorder", "stratified", "anew", "resample", "classed", "sequel")
    SLICE_FIELD_NUMBER: _ClassVar[int]
    REPEAT_FIELD_NUMBER: _ClassVar[int]
    SHUFFLE_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    MIX_FIELD_NUMBER: _ClassVar[int]
    BUCKET_FIELD_NUMBER: _ClassVar[int]
    SPREAD_FIELD_NUMBER: _ClassVar[int]
    SCHEDULE_FIELD_NUMBER: _ClassVar[int]
    REBATCH_FIELD_NUMBER: _ClassVar[int]
    REORDER_FIELD_NUMBER: _ClassVar[int]
    STRATIFIED_FIELD_NUMBER: _ClassVar[int]
    ANEW_FIELD_NUMBER: _ClassVar[int]
    RESAMPLE_FIELD_NUMBER: _ClassVar[int]
    CLASSED_FIELD_NUMBER: _ClassVar[int]
    SEQUEL_FIELD_NUMBER: _ClassVar[int]
    slice: Slice
    repeat: Repeat
    shuffle: Shuffle
    batch: Batch
    mix: Mix
    bucket: Bucket
    spread: Spread
    schedule: Schedule
    rebatch: Rebatch
    reorder: Reorder
    stratified: Stratified
    anew: Anew
    resample: Resample
    classed: Classed
    sequel: Sequel
    def __init__(self, slice: _Optional[_Union[Slice, _Mapping]] = ..., repeat: _Optional[_Union[Repeat, _Mapping]] = ..., shuffle: _Optional[_Union[Shuffle, _Mapping]] = ..., batch: _Optional[_Union[Batch, _Mapping]] = ..., mix: _Optional[_Union[Mix, _Mapping]] = ..., bucket: _Optional[_Union[Bucket, _Mapping]] = ..., spread: _Optional[_Union[Spread, _Mapping]] = ..., schedule: _Optional[_Union[Schedule, _Mapping]] = ..., rebatch: _Optional[_Union[Rebatch, _Mapping]] = ..., reorder: _Optional[_Union[Reorder, _Mapping]] = ..., stratified: _Optional[_Union[Stratified, _Mapping]] = ..., anew: _Optional[_Union[Anew, _Mapping]] = ..., resample: _Optional[_Union[Resample, _Mapping]] = ..., classed: _Optional[_Union[Classed, _Mapping]] = ..., sequel: _Optional[_Union[Sequel, _Mapping]] = ...) -> None: ...

class Slice(_message.Message):
    __slots__ = ("start", "stride", "count")
    START_FIELD_NUMBER: _ClassVar[int]
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    start: int
    stride: int
    count: int
    def __init__(self, start: _Optional[int] = ..., stride: _Optional[int] = ..., count: _Optional[int] = ...) -> None: ...

class Repeat(_message.Message):
    __slots__ = ("count",)
    COUNT_FIELD_NUMBER: _ClassVar[int]
    count: int
    def __init__(self, count: _Optional[int] = ...) -> None: ...

class Sequel(_message.Message):
    __slots__ = ("count", "cycle", "rows", "classes", "legs", "given", "class_starts", "class_cycles")
    COUNT_FIELD_NUMBER: _ClassVar[int]
    CYCLE_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    LEGS_FIELD_NUMBER: _ClassVar[int]
    GIVEN_FIELD_NUMBER: _ClassVar[int]
    CLASS_STARTS_FIELD_NUMBER: _ClassVar[int]
    CLASS_CYCLES_FIELD_NUMBER: _ClassVar[int]
    count: int
    cycle: int
    rows: int
    classes: _containers.RepeatedScalarFieldContainer[int]
    legs: _containers.RepeatedCompositeFieldContainer[Leg]
    given: int
    class_starts: _containers.RepeatedScalarFieldContainer[int]
    class_cycles: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, count: _Optional[int] = ..., cycle: _Optional[int] = ..., rows: _Optional[int] = ..., classes: _Optional[_Iterable[int]] = ..., legs: _Optional[_Iterable[_Union[Leg, _Mapping]]] = ..., given: _Optional[int] = ..., class_starts: _Optional[_Iterable[int]] = ..., class_cycles: _Optional[_Iterable[int]] = ...) -> None: ...

class Leg(_message.Message):
    __slots__ = ("query", "rows", "order", "epoch", "elements", "classes")
    class Class(_message.Message):
        __slots__ = ("epoch", "rows", "is_whole")
        EPOCH_FIELD_NUMBER: _ClassVar[int]
        ROWS_FIELD_NUMBER: _ClassVar[int]
        IS_WHOLE_FIELD_NUMBER: _ClassVar[int]
        epoch: str
        rows: int
        is_whole: bool
        def __init__(self, epoch: _Optional[str] = ..., rows: _Optional[int] = ..., is_whole: bool = ...) -> None: ...
    QUERY_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    ELEMENTS_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    query: Query
    rows: int
    order: Order
    epoch: str
    elements: int
    classes: _containers.RepeatedCompositeFieldContainer[Leg.Class]
    def __init__(self, query: _Optional[_Union[Query, _Mapping]] = ..., rows: _Optional[int] = ..., order: _Optional[_Union[Order, _Mapping]] = ..., epoch: _Optional[str] = ..., elements: _Optional[int] = ..., classes: _Optional[_Iterable[_Union[Leg.Class, _Mapping]]] = ...) -> None: ...

class Resample(_message.Message):
    __slots__ = ("seed", "rows", "shuffled_by")
    SEED_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    SHUFFLED_BY_FIELD_NUMBER: _ClassVar[int]
    seed: int
    rows: int
    shuffled_by: int
    def __init__(self, seed: _Optional[int] = ..., rows: _Optional[int] = ..., shuffled_by: _Optional[int] = ...) -> None: ...

class Stratified(_message.Message):
    __slots__ = ("seed", "reshuffle", "exact", "window_rows", "spread")
    SEED_FIELD_NUMBER: _ClassVar[int]
    RESHUFFLE_FIELD_NUMBER: _ClassVar[int]
    EXACT_FIELD_NUMBER: _ClassVar[int]
    WINDOW_ROWS_FIELD_NUMBER: _ClassVar[int]
    SPREAD_FIELD_NUMBER: _ClassVar[int]
    seed: int
    reshuffle: bool
    exact: bool
    window_rows: int
    spread: int
    def __init__(self, seed: _Optional[int] = ..., reshuffle: bool = ..., exact: bool = ..., window_rows: _Optional[int] = ..., spread: _Optional[int] = ...) -> None: ...

class Anew(_message.Message):
    __slots__ = ("seed", "reshuffle")
    SEED_FIELD_NUMBER: _ClassVar[int]
    RESHUFFLE_FIELD_NUMBER: _ClassVar[int]
    seed: int
    reshuffle: bool
    def __init__(self, seed: _Optional[int] = ..., reshuffle: bool = ...) -> None: ...

class Shuffle(_message.Message):
    __slots__ = ("seed", "reshuffle", "exact", "window_rows")
    SEED_FIELD_NUMBER: _ClassVar[int]
    RESHUFFLE_FIELD_NUMBER: _ClassVar[int]
    EXACT_FIELD_NUMBER: _ClassVar[int]
    WINDOW_ROWS_FIELD_NUMBER: _ClassVar[int]
    seed: int
    reshuffle: bool
    exact: bool
    window_rows: int
    def __init__(self, seed: _Optional[int] = ..., reshuffle: bool = ..., exact: bool = ..., window_rows: _Optional[int] = ...) -> None: ...

class Spread(_message.Message):
    __slots__ = ("seed", "reshuffle", "window_rows", "spread")
    SEED_FIELD_NUMBER: _ClassVar[int]
    RESHUFFLE_FIELD_NUMBER: _ClassVar[int]
    WINDOW_ROWS_FIELD_NUMBER: _ClassVar[int]
    SPREAD_FIELD_NUMBER: _ClassVar[int]
    seed: int
    reshuffle: bool
    window_rows: int
    spread: int
    def __init__(self, seed: _Optional[int] = ..., reshuffle: bool = ..., window_rows: _Optional[int] = ..., spread: _Optional[int] = ...) -> None: ...

class Reorder(_message.Message):
    __slots__ = ("seed",)
    SEED_FIELD_NUMBER: _ClassVar[int]
    seed: int
    def __init__(self, seed: _Optional[int] = ...) -> None: ...

class Stripe(_message.Message):
    __slots__ = ("rows", "count", "index")
    ROWS_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    rows: int
    count: int
    index: int
    def __init__(self, rows: _Optional[int] = ..., count: _Optional[int] = ..., index: _Optional[int] = ...) -> None: ...

class Batch(_message.Message):
    __slots__ = ("rows", "remainder")
    class Remainder(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        KEEP: _ClassVar[Batch.Remainder]
        DROP: _ClassVar[Batch.Remainder]
        PAD: _ClassVar[Batch.Remainder]
        COPY: _ClassVar[Batch.Remainder]
    KEEP: Batch.Remainder
    DROP: Batch.Remainder
    PAD: Batch.Remainder
    COPY: Batch.Remainder
    ROWS_FIELD_NUMBER: _ClassVar[int]
    REMAINDER_FIELD_NUMBER: _ClassVar[int]
    rows: int
    remainder: Batch.Remainder
    def __init__(self, rows: _Optional[int] = ..., remainder: _Optional[_Union[Batch.Remainder, str]] = ...) -> None: ...

class Mix(_message.Message):
    __slots__ = ("weights", "seed", "source")
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    weights: _containers.RepeatedScalarFieldContainer[int]
    seed: int
    source: int
    def __init__(self, weights: _Optional[_Iterable[int]] = ..., seed: _Optional[int] = ..., source: _Optional[int] = ...) -> None: ...

class Schedule(_message.Message):
    __slots__ = ("weights", "seed", "source", "starts")
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    STARTS_FIELD_NUMBER: _ClassVar[int]
    weights: _containers.RepeatedScalarFieldContainer[int]
    seed: int
    source: int
    starts: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, weights: _Optional[_Iterable[int]] = ..., seed: _Optional[int] = ..., source: _Optional[int] = ..., starts: _Optional[_Iterable[int]] = ...) -> None: ...

class Rebatch(_message.Message):
    __slots__ = ("rows", "remainder", "start", "first_rows", "period")
    ROWS_FIELD_NUMBER: _ClassVar[int]
    REMAINDER_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    FIRST_ROWS_FIELD_NUMBER: _ClassVar[int]
    PERIOD_FIELD_NUMBER: _ClassVar[int]
    rows: int
    remainder: Batch.Remainder
    start: int
    first_rows: int
    period: int
    def __init__(self, rows: _Optional[int] = ..., remainder: _Optional[_Union[Batch.Remainder, str]] = ..., start: _Optional[int] = ..., first_rows: _Optional[int] = ..., period: _Optional[int] = ...) -> None: ...

class Bucket(_message.Message):
    __slots__ = ("rows", "remainder", "column", "boundaries")
    ROWS_FIELD_NUMBER: _ClassVar[int]
    REMAINDER_FIELD_NUMBER: _ClassVar[int]
    COLUMN_FIELD_NUMBER: _ClassVar[int]
    BOUNDARIES_FIELD_NUMBER: _ClassVar[int]
    rows: int
    remainder: Batch.Remainder
    column: str
    boundaries: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, rows: _Optional[int] = ..., remainder: _Optional[_Union[Batch.Remainder, str]] = ..., column: _Optional[str] = ..., boundaries: _Optional[_Iterable[int]] = ...) -> None: ...

class Classed(_message.Message):
    __slots__ = ("rows", "remainder", "column", "boundaries", "budget", "buckets", "counts")
    ROWS_FIELD_NUMBER: _ClassVar[int]
    REMAINDER_FIELD_NUMBER: _ClassVar[int]
    COLUMN_FIELD_NUMBER: _ClassVar[int]
    BOUNDARIES_FIELD_NUMBER: _ClassVar[int]
    BUDGET_FIELD_NUMBER: _ClassVar[int]
    BUCKETS_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    rows: int
    remainder: Batch.Remainder
    column: str
    boundaries: _containers.RepeatedScalarFieldContainer[int]
    budget: int
    buckets: _containers.RepeatedScalarFieldContainer[int]
    counts: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, rows: _Optional[int] = ..., remainder: _Optional[_Union[Batch.Remainder, str]] = ..., column: _Optional[str] = ..., boundaries: _Optional[_Iterable[int]] = ..., budget: _Optional[int] = ..., buckets: _Optional[_Iterable[int]] = ..., counts: _Optional[_Iterable[int]] = ...) -> None: ...

class Split(_message.Message):
    __slots__ = ("count", "index", "width")
    COUNT_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    count: int
    index: int
    width: int
    def __init__(self, count: _Optional[int] = ..., index: _Optional[int] = ..., width: _Optional[int] = ...) -> None: ...

class ReadRequest(_message.Message):
    __slots__ = ("query", "order", "epoch", "first_step", "stop_step", "compression", "may_decline", "stripe", "reports")
    QUERY_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    FIRST_STEP_FIELD_NUMBER: _ClassVar[int]
    STOP_STEP_FIELD_NUMBER: _ClassVar[int]
    COMPRESSION_FIELD_NUMBER: _ClassVar[int]
    MAY_DECLINE_FIELD_NUMBER: _ClassVar[int]
    STRIPE_FIELD_NUMBER: _ClassVar[int]
    REPORTS_FIELD_NUMBER: _ClassVar[int]
    query: Query
    order: Order
    epoch: int
    first_step: int
    stop_step: int
    compression: Compression
    may_decline: bool
    stripe: Stripe
    reports: bool
    def __init__(self, query: _Optional[_Union[Query, _Mapping]] = ..., order: _Optional[_Union[Order, _Mapping]] = ..., epoch: _Optional[int] = ..., first_step: _Optional[int] = ..., stop_step: _Optional[int] = ..., compression: _Optional[_Union[Compression, str]] = ..., may_decline: bool = ..., stripe: _Optional[_Union[Stripe, _Mapping]] = ..., reports: bool = ...) -> None: ...

class ReadResponse(_message.Message):
    __slots__ = ("data", "continued", "report")
    DATA_FIELD_NUMBER: _ClassVar[int]
    CONTINUED_FIELD_NUMBER: _ClassVar[int]
    REPORT_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    continued: bool
    report: str
    def __init__(self, data: _Optional[bytes] = ..., continued: bool = ..., report: _Optional[str] = ...) -> None: ...

class FetchRequest(_message.Message):
    __slots__ = ("query", "order", "fills", "masks", "token", "run_steps")
    class Fill(_message.Message):
        __slots__ = ("name", "value")
        NAME_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        name: str
        value: bytes
        def __init__(self, name: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
    QUERY_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    FILLS_FIELD_NUMBER: _ClassVar[int]
    MASKS_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    RUN_STEPS_FIELD_NUMBER: _ClassVar[int]
    query: Query
    order: Order
    fills: _containers.RepeatedCompositeFieldContainer[FetchRequest.Fill]
    masks: _containers.RepeatedScalarFieldContainer[str]
    token: str
    run_steps: int
    def __init__(self, query: _Optional[_Union[Query, _Mapping]] = ..., order: _Optional[_Union[Order, _Mapping]] = ..., fills: _Optional[_Iterable[_Union[FetchRequest.Fill, _Mapping]]] = ..., masks: _Optional[_Iterable[str]] = ..., token: _Optional[str] = ..., run_steps: _Optional[int] = ...) -> None: ...
