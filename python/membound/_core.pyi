from collections.abc import Sequence
from typing import Any, Literal, Protocol, Self, SupportsIndex, TypeAlias, TypeVar, final, overload

from _typeshed import ReadableBuffer, StrOrBytesPath, structseq
from numpy.typing import ArrayLike, DTypeLike, NDArray

# PyTorch is optional, so its types are recognised by their shape and not by their name.
class _Tensor(Protocol):
    def is_neg(self) -> bool: ...

class _TorchDType(Protocol):
    @property
    def is_floating_point(self) -> bool: ...

class _DLPack(Protocol):
    def __dlpack_device__(self) -> Any: ...

_Array: TypeAlias = ArrayLike | ReadableBuffer | _DLPack
_Format: TypeAlias = str | DTypeLike | _TorchDType
_Mode: TypeAlias = Literal["sum", "mean", "max"]
_Scaling: TypeAlias = Literal["auto", "none", "table", "row", "block"]
_TensorT = TypeVar("_TensorT", bound=_Tensor)
_OutT = TypeVar("_OutT", bound=NDArray[Any] | ReadableBuffer | _DLPack)

__version__: str

@final
class Table:
    def __new__(
        cls,
        array: _Array,
        format: _Format | None = None,
        width: SupportsIndex | None = None,
        scale: _Array | None = None,
        scale_block: Sequence[int] | None = None,
    ) -> Self: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def width(self) -> int: ...
    @property
    def format(self) -> str: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def packed(self) -> bool: ...
    @property
    def scale(self) -> NDArray[Any] | None: ...
    @property
    def scale_block(self) -> tuple[int, int] | None: ...
    def __len__(self) -> int: ...
    def __array__(
        self, dtype: DTypeLike | None = None, copy: bool | None = None
    ) -> NDArray[Any]: ...
    def __copy__(self) -> Self: ...
    def __deepcopy__(self, memo: object, /) -> Self: ...
    @overload
    def gather(self, ids: _Array, dtype: _Format | None = None, *, out: _OutT) -> _OutT: ...
    @overload
    def gather(self, ids: _TensorT, dtype: _Format | None = None, out: None = None) -> _TensorT: ...
    @overload
    def gather(self, ids: _Array, dtype: _TorchDType, out: None = None) -> Any: ...
    @overload
    def gather(
        self, ids: _Array, dtype: _Format | None = None, out: None = None
    ) -> NDArray[Any]: ...
    @overload
    def bag(
        self,
        ids: _Array,
        offsets: _Array | None = None,
        mode: _Mode = "sum",
        weights: _Array | None = None,
        padding_id: SupportsIndex | None = None,
        include_last_offset: bool = False,
        *,
        out: _OutT,
    ) -> _OutT: ...
    @overload
    def bag(
        self,
        ids: _TensorT,
        offsets: _Array | None = None,
        mode: _Mode = "sum",
        weights: _Array | None = None,
        padding_id: SupportsIndex | None = None,
        include_last_offset: bool = False,
        out: None = None,
    ) -> _TensorT: ...
    @overload
    def bag(
        self,
        ids: _Array,
        offsets: _Array | None = None,
        mode: _Mode = "sum",
        weights: _Array | None = None,
        padding_id: SupportsIndex | None = None,
        include_last_offset: bool = False,
        out: None = None,
    ) -> NDArray[Any]: ...
    @overload
    def gated_mean(
        self, ids: _Array, hidden: _Array, gate: _Array, bias: float = 0.125, *, out: _OutT
    ) -> _OutT: ...
    @overload
    def gated_mean(
        self, ids: _Array, hidden: _TensorT, gate: _Array, bias: float = 0.125, out: None = None
    ) -> _TensorT: ...
    @overload
    def gated_mean(
        self, ids: _TensorT, hidden: _Array, gate: _Array, bias: float = 0.125, out: None = None
    ) -> _TensorT: ...
    @overload
    def gated_mean(
        self, ids: _Array, hidden: _Array, gate: _Array, bias: float = 0.125, out: None = None
    ) -> NDArray[Any]: ...
    @overload
    def gemv(
        self,
        x: _Array,
        exact: bool = False,
        x_format: _Format | None = None,
        transpose: bool = False,
        *,
        out: _OutT,
    ) -> _OutT: ...
    @overload
    def gemv(
        self,
        x: _TensorT,
        exact: bool = False,
        x_format: _Format | None = None,
        transpose: bool = False,
        out: None = None,
    ) -> _TensorT: ...
    @overload
    def gemv(
        self,
        x: _Array,
        exact: bool = False,
        x_format: _Format | None = None,
        transpose: bool = False,
        out: None = None,
    ) -> NDArray[Any]: ...
    @overload
    def read(
        self,
        start: SupportsIndex = 0,
        stop: SupportsIndex | None = None,
        dtype: _Format | None = None,
        *,
        out: _OutT,
    ) -> _OutT: ...
    @overload
    def read(
        self,
        start: SupportsIndex = 0,
        stop: SupportsIndex | None = None,
        *,
        dtype: _TorchDType,
        out: None = None,
    ) -> Any: ...
    @overload
    def read(
        self,
        start: SupportsIndex = 0,
        stop: SupportsIndex | None = None,
        dtype: _Format | None = None,
        out: None = None,
    ) -> NDArray[Any]: ...
    def convert(
        self, format: _Format, scaling: _Scaling | None = None, block: SupportsIndex | None = None
    ) -> Table: ...
    def pack(self, purpose: Literal["gemv", "lookup"] = "gemv") -> Table: ...
    def save(
        self,
        path: StrOrBytesPath,
        tensor: str | None = None,
        format: _Format | None = None,
        scaling: _Scaling | None = None,
        block: SupportsIndex | None = None,
    ) -> None: ...
    def stored_rows(self) -> NDArray[Any]: ...
    def check_files(self) -> None: ...

@final
class TensorInfo(
    structseq[Any], tuple[str, tuple[int, ...], str | None, str, int, str | None, str]
):
    __match_args__ = ("name", "shape", "format", "stored_type", "nbytes", "scale", "path")
    @property
    def name(self) -> str: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def format(self) -> str | None: ...
    @property
    def stored_type(self) -> str: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def scale(self) -> str | None: ...
    @property
    def path(self) -> str: ...

def open(
    path: StrOrBytesPath,
    tensor: str | None = None,
    format: _Format | None = None,
    width: SupportsIndex | None = None,
    scale: str | None = None,
    *,
    scale_block: Sequence[int] | None = None,
) -> Table: ...
def tensors(path: StrOrBytesPath) -> dict[str, TensorInfo]: ...
def metadata(path: StrOrBytesPath) -> dict[str, str]: ...
def guard_mapped_files() -> None: ...
def set_threads(n: SupportsIndex | None) -> None: ...
def threads() -> int: ...
def set_isa(name: str | None) -> None: ...
def isa() -> str: ...
def formats(writable: bool = False) -> list[str]: ...
