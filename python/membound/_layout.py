"""Records in a layout that one line of text chooses. docs/layouts.md defines the text."""

import functools
import math
import operator
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _core
from ._records import cast, leaves_of, native, scalar_dtype, scalar_name

Shape = SupportsIndex | Sequence[SupportsIndex]
Order = Literal["C", "F", "morton"]
Conversion = Callable[[NDArray[Any]], ArrayLike]
AddressMap = tuple[Callable[[int], int], Callable[[int, int, int], int]]

_ORDERS = ("C", "F", "morton")


class LayoutField(NamedTuple):
    name: str  # its path, such as "pos.x" or "tag[1]"
    dtype: "np.dtype[Any]"
    blob: int | None  # None under null
    stored: str  # the type that as= gives it
    bits: int


def _extents(shape: Shape, order: Order) -> tuple[tuple[int, ...], int]:
    if order not in _ORDERS:
        raise ValueError(f"order must be 'C', 'F' or 'morton', not {order!r}")
    sizes = shape if isinstance(shape, Sequence) else (shape,)
    return tuple(map(operator.index, sizes)), _ORDERS.index(order)


def _convert_bytes(name: str, function: Conversion, data: bytes, source: str, target: str) -> bytes:
    result = function(np.frombuffer(data, scalar_dtype(source)))
    return cast(result, scalar_dtype(target), f"the result of codec={name}").tobytes()


class _Columns(dict[str, tuple[int, "np.dtype[Any]"]]):
    """Each field's number and type."""

    def __init__(self, handle: object, fields: Sequence[LayoutField]) -> None:
        super().__init__((field.name, (number, field.dtype)) for number, field in enumerate(fields))
        self.handle, self.fields = handle, fields

    def __missing__(self, name: str) -> tuple[int, "np.dtype[Any]"]:
        number = _core._layout_find(self.handle, name)  # whose error suggests the nearest
        return number, self.fields[number].dtype


class Layout:
    """Where each field of a NumPy type lies, and how it is encoded.

        layout = Layout(bodies.dtype, "pos soa as=f16; id bits=20; * aos")
        view = layout.pack(bodies)

    Without text, fields lie as they do in a NumPy array. `maps` gives each map=NAME the functions
    (bytes(slots), offset(slots, slot, member)), and `codecs` each codec=NAME the functions
    (store(values), load(stored)), which take and return arrays.
    """

    def __init__(
        self,
        dtype: DTypeLike,
        text: str | None = None,
        *,
        maps: Mapping[str, AddressMap] | None = None,
        codecs: Mapping[str, tuple[Conversion, Conversion]] | None = None,
    ) -> None:
        self.dtype = native(np.dtype(dtype))
        if self.dtype.subdtype:
            self.dtype = np.dtype([("value", self.dtype)])
        self.text = text
        self._functions = dict(maps or {}), dict(codecs or {})
        # The library only borrows these.
        self._maps = [(name, (size, offset)) for name, (size, offset) in (maps or {}).items()]
        self._codecs = [
            (name, tuple(functools.partial(_convert_bytes, name, one) for one in (store, load)))
            for name, (store, load) in (codecs or {}).items()
        ]
        leaves = leaves_of(self.dtype)
        described = [(path, scalar_name(kind) or "", offset) for path, kind, offset in leaves]
        self._handle = _core._layout_create(
            described, self.dtype.itemsize, text, self._maps, self._codecs
        )
        planned, self.granule, warning = _core._layout_describe(self._handle)
        self.fields = tuple(
            LayoutField(path, kind, blob if blob >= 0 else None, stored, bits)
            for (path, kind, _), (blob, stored, bits) in zip(leaves, planned, strict=True)
        )
        self._columns = _Columns(self._handle, self.fields)
        if warning:
            warnings.warn(warning, stacklevel=2)

    def __repr__(self) -> str:
        return f"Layout({self.dtype!r}, {self.text!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        maps, codecs = self._functions
        return functools.partial(Layout, maps=maps, codecs=codecs), (self.dtype, self.text)

    def blob_sizes(self, shape: Shape, order: Order = "C") -> tuple[int, ...]:
        """The bytes of each blob."""
        return _core._layout_measure(self._handle, _extents(shape, order))[0]

    def buffer_size(self, shape: Shape, order: Order = "C") -> int:
        """The bytes of one buffer or file for all blobs, each at the next multiple of 64."""
        return _core._layout_measure(self._handle, _extents(shape, order))[1]

    def bit_offsets(self, field: str, count: int) -> NDArray[np.int64]:
        """Where a field begins in its blob, for each of `count` slots; -1 under null."""
        offsets = np.empty(count, np.int64)
        _core._layout_locate(self._handle, self._columns[field][0], offsets)
        return offsets

    def zeros(self, shape: Shape, order: Order = "C") -> "View":
        """A view with zeroed blobs of its own."""
        return View(self, shape, order)

    def pack(self, array: ArrayLike, order: Order = "C") -> "View":
        """A new view that holds an array's records. Fields pair by name."""
        records = array if isinstance(array, np.ndarray) else np.asarray(array, self.dtype)
        view = View(self, records.shape, order)
        view.store(records)
        return view

    def wrap(self, buffers: Any, shape: Shape, order: Order = "C") -> "View":
        """A view of one buffer, such as an array, bytes or a numpy.memmap, or of a list with one
        for each blob. Nothing is copied. It is writable if they all are."""
        given = buffers if isinstance(buffers, list | tuple) else [buffers]
        if any(isinstance(each, np.ndarray) and each.dtype.hasobject for each in given):
            raise TypeError("an array of Python objects cannot be wrapped")
        return View(self, shape, order, _buffers=[np.frombuffer(each, np.uint8) for each in given])

    def open(
        self, path: str | os.PathLike[str], shape: Shape, order: Order = "C", offset: int = 0
    ) -> "View":
        """A read-only view of a file whose bytes from `offset` on are one buffer for all blobs."""
        return View(self, shape, order, _file=(os.fspath(path), offset))


class _Memory:
    """Lends NumPy memory that a view keeps alive."""

    def __init__(self, view: "View", address: int, count: int, kind: str, writable: bool) -> None:
        self.view = view
        self.__array_interface__ = {
            "version": 3,
            "shape": (count,),
            "typestr": kind,
            "data": (address, not writable),
        }


class View:
    """Records in a layout. Make one with a Layout's zeros, pack, wrap or open.

    view["pos.x"] unpacks a field and view["pos.x"] = values packs it; numpy.asarray(view) gives a
    structured array. Both are copies. `first` counts records in C order, whatever the view's.
    """

    def __init__(
        self,
        layout: Layout,
        shape: Shape,
        order: Order = "C",
        *,
        _buffers: list[NDArray[np.uint8]] | None = None,
        _file: tuple[str, int] | None = None,
    ) -> None:
        extents = _extents(shape, order)
        self.layout, self.shape, self.order = layout, extents[0], order
        self.size = math.prod(self.shape)
        self.writable = not _file and all(each.flags.writeable for each in _buffers or ())
        self._keeps = layout, layout._maps, layout._codecs, _buffers
        places = None if _buffers is None else [(each.ctypes.data, each.size) for each in _buffers]
        memory, detail = _file or (places, not self.writable)
        self._handle = _core._view_create(layout._handle, extents, memory, detail)

    def __repr__(self) -> str:
        return f"<membound.View of {self.shape} records as {self.layout.text!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return self.layout.wrap, ([bytearray(b.data) for b in self.blobs], self.shape, self.order)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a view of rank 0 has no length")
        return self.shape[0]

    def _lend(self, address: int, count: int, kind: str, writable: bool) -> NDArray[Any]:
        memory: Any = _Memory(self, address, count, kind, writable)
        return np.asarray(memory) if count else np.empty(0, kind)

    @property
    def blobs(self) -> list[NDArray[np.uint8]]:
        """The view's own bytes, not copies."""
        described = _core._view_describe(self._handle)[0]
        return [self._lend(at, size, "u1", self.writable) for at, size, _, _ in described]

    @property
    def nbytes(self) -> int:
        return sum(blob[1] for blob in _core._view_describe(self._handle)[0])

    def _read(
        self, number: int, dtype: "np.dtype[Any]", first: int, count: int | None, out: Any
    ) -> NDArray[Any]:
        if out is None:
            whole = count is None and first == 0
            wanted = self.size - first if count is None else count
            if not 0 <= first <= first + wanted <= self.size:
                raise IndexError(f"{wanted} records from {first} on do not lie among {self.size}")
            # Zeros, so that the gaps between fields hold nothing from earlier allocations.
            out = (np.zeros if number < 0 else np.empty)(self.shape if whole else wanted, dtype)
        elif not isinstance(out, np.ndarray) or (out.dtype is not dtype and out.dtype != dtype):
            raise TypeError(f"out must be an array of {dtype}")
        elif out.size != (self.size - first if count is None else count):
            raise ValueError(f"out has room for {out.size} records, which is not the number read")
        _core._view_move(self._handle, False, number, first, out)
        result: NDArray[Any] = out
        return result

    def load(
        self, first: int = 0, count: int | None = None, out: NDArray[Any] | None = None
    ) -> NDArray[Any]:
        """Records as a structured array: all in the view's shape, or some in a flat one."""
        return self._read(-1, self.layout.dtype, first, count, out)

    def store(self, records: ArrayLike, first: int = 0) -> None:
        """Stores an array's records from `first` on. Fields pair by name."""
        dtype = self.layout.dtype
        if isinstance(records, np.ndarray) and records.dtype == dtype:
            return _core._view_move(self._handle, True, -1, first, np.asarray(records, order="C"))
        if not dtype.names and len(self.layout.fields) == 1 and scalar_name(dtype):
            return self.pack("value", records, first)
        given = records if isinstance(records, np.ndarray) else np.asarray(records, dtype)
        given = np.asarray(given, None if given.dtype == dtype else native(given.dtype), order="C")
        if given.dtype == dtype:
            return _core._view_move(self._handle, True, -1, first, given)
        target = self
        if first or given.size != self.size:
            target = Layout(dtype).zeros(given.shape)
        target.copy_from(Layout(given.dtype).wrap(given, target.shape))
        return None if target is self else self.store(target.load(), first)

    def unpack(
        self, field: str, first: int = 0, count: int | None = None, out: NDArray[Any] | None = None
    ) -> NDArray[Any]:
        """One field's values: all in the view's shape, or some in a flat array."""
        number, dtype = self.layout._columns[field]
        return self._read(number, dtype, first, count, out)

    def pack(self, field: str, values: ArrayLike, first: int = 0) -> None:
        """Stores one field's values from record `first` on."""
        number, dtype = self.layout._columns[field]
        given = np.asarray(values, order="C")
        if given.dtype is not dtype:
            given = cast(values, dtype, repr(field))
        _core._view_move(self._handle, True, number, first, given)

    def __getitem__(self, field: str) -> NDArray[Any]:
        if not isinstance(field, str):
            raise TypeError("a view is indexed by a field's path; load(first, count) gives records")
        return self.unpack(field)

    def __setitem__(self, field: str, values: ArrayLike) -> None:
        given = np.asarray(values)
        self.pack(field, given if given.shape == self.shape else np.broadcast_to(given, self.shape))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a view cannot become an array without a copy")
        return np.asarray(self.load(), dtype)

    def copy_from(self, source: "View", partial: bool = False) -> None:
        """Copies a view of the same shape in any layout and order. Fields pair by name; with
        `partial`, those that the source lacks keep their values."""
        if not isinstance(source, View):
            raise TypeError("the source must be a View; store() takes an array")
        _core._view_copy(self._handle, source._handle, partial)

    def convert(self, layout: Layout | str, order: Order | None = None) -> "View":
        """A copy in another layout."""
        if isinstance(layout, str):
            maps, codecs = self.layout._functions
            layout = Layout(self.layout.dtype, layout, maps=maps, codecs=codecs)
        view = View(layout, self.shape, order or self.order)
        view.copy_from(self)
        return view

    def counts(self) -> dict[str, tuple[int, int]]:
        """Each field's reads and writes under `count`."""
        address = _core._view_describe(self._handle)[1]
        fields = self.layout.fields
        pairs = self._lend(address, 2 * len(fields), "u8", False).reshape(-1, 2).tolist()
        return {field.name: (pair[0], pair[1]) for field, pair in zip(fields, pairs, strict=True)}

    def heatmap(self, blob: int = 0) -> NDArray[np.uint64]:
        """A copy of a blob's counters under `heatmap`; empty if it has none."""
        _, _, address, counters = _core._view_describe(self._handle)[0][blob]
        return self._lend(address, counters, "u8", False).copy()

    def clear_counts(self) -> None:
        _core._view_clear_counts(self._handle)
