"""NumPy's structured types as lists of leaves, and values that keep their meaning when cast."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

MAX_LEAVES = 65536

# A path, a scalar type and an offset in the record.
Leaf = tuple[str, "np.dtype[Any]", int]


def scalar_name(dtype: "np.dtype[Any]") -> str | None:
    """What layout text calls a type, or None if a field cannot have it."""
    if dtype.kind == "b":
        return "bool"
    if dtype.name == "bfloat16":
        return "bf16"
    if issubclass(dtype.type, np.number) and dtype.kind in "iuf" and dtype.itemsize <= 8:
        return f"{dtype.kind}{8 * dtype.itemsize}"
    return None


def scalar_dtype(name: str) -> "np.dtype[Any]":
    if name == "bf16":
        return np.dtype("bfloat16")  # which importing ml_dtypes defines
    return np.dtype(bool if name == "bool" else f"{name[0]}{int(name[1:]) // 8}")


def _walk(dtype: "np.dtype[Any]", path: str, offset: int) -> Iterator[Leaf]:
    if dtype.subdtype:
        item, shape = dtype.subdtype
        if dtype.itemsize:
            for i in range(shape[0]):
                row = np.dtype((item, shape[1:]))
                yield from _walk(row, f"{path}[{i}]", offset + i * row.itemsize)
    elif dtype.fields is not None:
        for name in dtype.names or ():
            member, at = dtype.fields[name][:2]
            yield from _walk(member, f"{path}.{name}" if path else name, offset + at)
    elif dtype.kind == "c":
        part = np.dtype(f"f{dtype.itemsize // 2}")
        yield from _walk(np.dtype([("real", part), ("imag", part)]), path, offset)
    elif dtype.kind in "mM":
        yield path or "value", np.dtype(np.int64), offset
    elif dtype.kind in "SUV" and not scalar_name(dtype):
        unit = np.dtype(np.uint32 if dtype.kind == "U" else np.uint8)
        if dtype.type not in (np.bytes_, np.str_, np.void):
            raise TypeError(f"the field {path!r} is {dtype}, which cannot be laid out")
        yield from _walk(np.dtype((unit, dtype.itemsize // unit.itemsize)), path or "value", offset)
    elif scalar_name(dtype):
        yield path or "value", dtype, offset
    else:
        raise TypeError(f"the field {path or 'value'!r} is {dtype}, which cannot be laid out")


def leaves_of(dtype: "np.dtype[Any]") -> list[Leaf]:
    leaves = []
    for leaf in _walk(dtype, "", 0):
        leaves.append(leaf)
        if len(leaves) > MAX_LEAVES:
            raise ValueError(f"the record has more than {MAX_LEAVES} fields")
    return leaves


def native(dtype: "np.dtype[Any]") -> "np.dtype[Any]":
    """The same fields at the same offsets, in this machine's byte order."""
    swapped = dtype.newbyteorder("=")
    return dtype if swapped == dtype else swapped  # the same object compares at once


def cast(values: ArrayLike, dtype: "np.dtype[Any]", name: str) -> NDArray[Any]:
    """A contiguous array of a scalar type. Floats round, but stay finite; no integer changes."""
    given = np.asarray(values, order="C")
    if given.dtype == dtype:
        return given
    if scalar_name(given.dtype) is None and given.size:
        given = np.asarray(values, dtype) if given.dtype.kind == "O" else given
        if given.dtype != dtype:
            raise TypeError(f"{name} takes {dtype} values, not {given.dtype}")
    with np.errstate(invalid="ignore", over="ignore"):
        result = given.astype(dtype)
    if dtype.kind in "iub":
        changed = np.flatnonzero((result != given) | ((result < 0) != (given < 0)))
    else:
        changed = np.flatnonzero(np.isinf(result))
        changed = changed[np.isfinite(given.ravel()[changed])] if changed.size else changed
    if changed.size:
        value = given.flat[changed[0]]
        raise ValueError(f"{name} is {dtype}, which cannot hold {value} at position {changed[0]}")
    return result
