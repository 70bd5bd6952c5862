"""Swapping the drop-ins into a model."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor, nn

from .._core import formats
from ._modules import Embedding, EmbeddingBag, Linear, TableModule, make_matrix
from ._weight import Matrix


@dataclass
class Report:
    """What swap() did. Printing it gives a summary."""

    format: str
    swapped: list[str] = field(default_factory=list)
    """The names of the modules that were replaced."""
    skipped: dict[str, str] = field(default_factory=dict)
    """Every other module that holds a matrix, with the reason why it was left alone."""
    bytes_before: int = 0
    """The size of the weights that were replaced, with tied ones counted once."""
    bytes_after: int = 0

    def __str__(self) -> str:
        lines = [
            f"swapped {len(self.swapped)} modules to {self.format}: "
            f"{self.bytes_before / 1e6:.1f} MB became {self.bytes_after / 1e6:.1f} MB"
        ]
        by_reason = defaultdict(list)
        for name, reason in self.skipped.items():
            by_reason[reason].append(name or "the model itself")
        for reason, (first, *others) in by_reason.items():
            more = f" and {len(others)} more" if others else ""
            lines.append(f"left alone {first}{more}: {reason}")
        return "\n".join(lines)


def _is_conv1d(module: nn.Module) -> bool:
    """Whether this is GPT-2's transposed Linear. Asking by name spares importing transformers."""
    kind = type(module)
    return kind.__name__ == "Conv1D" and kind.__module__.startswith("transformers.")


def _multiplies(module: nn.Module) -> bool:
    return type(module) is nn.Linear or _is_conv1d(module)


def _own_tensors(module: nn.Module) -> list[Tensor]:
    return [*module.parameters(recurse=False), *module.buffers(recurse=False)]


def _memory_of(tensor: Tensor) -> Hashable:
    """Equal for tensors that are tied, even as different objects."""
    if type(tensor) in (Tensor, nn.Parameter) and tensor.layout is torch.strided:
        return tensor.data_ptr() or id(tensor)
    return id(tensor)


def _obstacle(module: Any, names: list[str], exclude: list[str]) -> str | None:
    """Why a module cannot be replaced, or None."""
    if any(_matches(name, pattern) for name in names for pattern in exclude):
        return "excluded"
    if isinstance(module, TableModule):
        return f"already in {module.table.format}"
    if not _multiplies(module) and type(module) not in (nn.Embedding, nn.EmbeddingBag):
        return f"there is no drop-in for {type(module).__name__}"
    if module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module):
        return "it has hooks, which a replacement would lose"
    if getattr(module, "max_norm", None) is not None:
        return "max_norm rewrites its weight"
    weight = module.weight
    if type(weight) not in (Tensor, nn.Parameter) or weight.layout is not torch.strided:
        return "its weight is not an ordinary dense tensor"
    if weight.device.type != "cpu" or not weight.is_floating_point():
        return f"its weight is {weight.dtype} on {weight.device}, not floats on the CPU"
    if {*module._parameters, *module._buffers, *module._modules} - {"weight", "bias"}:
        return "it holds more than a weight and a bias"
    return None


def _matches(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern) or fnmatchcase(name, pattern + ".*")


def _replacement(module: Any, matrix: Matrix, exact: bool) -> TableModule:
    new: TableModule
    if _multiplies(module):
        new = Linear(matrix, module.bias, exact=exact)
    elif type(module) is nn.Embedding:
        new = Embedding(matrix, padding_idx=module.padding_idx)
    else:
        new = EmbeddingBag(
            matrix, None, module.mode, module.padding_idx, module.include_last_offset
        )
    # Models read these from their layers: Conv1D's nf, for one, and marks of their own.
    for name, value in vars(module).items():
        if not hasattr(new, name):
            setattr(new, name, value)
    return new.train(module.training)


def _layout(module: Any) -> Hashable:
    return module.weight.shape, module.weight.stride(), module.weight.dtype, _is_conv1d(module)


def swap(
    model: nn.Module, format: str = "q8_0", exclude: Iterable[str] = (), exact: bool = False
) -> Report:
    """Replaces a model's Linear, Embedding, EmbeddingBag and Conv1D modules, in place.

    Their weights are converted to `format`. Tied weights become one table, or are all left alone.
    `exclude` holds names of modules to leave, with everything inside them; shell patterns such as
    "*.attn" work. `exact` is as in Linear. If this raises, the model is unchanged.
    """
    if format not in formats(writable=True):
        raise ValueError(f"format must be one of {', '.join(formats(True))}, not {format!r}")
    if _obstacle(model, [], []) is None:
        raise ValueError(
            f"a lone {type(model).__name__} cannot be replaced in place: "
            "make a membound.torch module from its weight"
        )
    names: dict[Any, list[str]] = defaultdict(list)  # one module may sit in several places
    for name, module in model.named_modules(remove_duplicate=False):
        names[module].append(name)
    patterns = [exclude] if isinstance(exclude, str) else list(exclude)
    for pattern in patterns:
        if not any(_matches(name, pattern) for places in names.values() for name in places):
            raise ValueError(f"exclude has {pattern!r}, which matches no module")

    holders = defaultdict(list)
    for module in names:
        for tensor in _own_tensors(module):
            holders[_memory_of(tensor)].append(module)
    obstacles = {
        module: _obstacle(module, places, patterns)
        for module, places in names.items()
        if isinstance(module, TableModule | nn.Linear | nn.Embedding | nn.EmbeddingBag)
        or any(
            p.dim() >= 2 for p in module.parameters(recurse=False) if not nn.parameter.is_lazy(p)
        )
    }

    report = Report(format)
    replacements: dict[nn.Module, TableModule] = {}
    for module, obstacle in obstacles.items():
        if module in replacements:
            continue
        if obstacle is None:
            tied = holders[_memory_of(module.weight)]
            obstacle = _tie_obstacle(module, tied, obstacles, names)
        if obstacle is None:
            try:
                pack = any(map(_multiplies, tied))
                matrix = make_matrix(module.weight, format, pack, _is_conv1d(module))
            except ValueError as error:
                obstacle = str(error)
        if obstacle is not None:
            report.skipped.update(dict.fromkeys(names[module], obstacle))
            continue
        replacements.update({holder: _replacement(holder, matrix, exact) for holder in tied})
        report.bytes_before += module.weight.nbytes
        report.bytes_after += matrix.table.nbytes

    for module, places in names.items():
        if module in replacements:
            for name in places:
                parent, _, child = name.rpartition(".")
                setattr(model.get_submodule(parent), child, replacements[module])
            report.swapped += places
    return report


def _tie_obstacle(
    module: nn.Module,
    tied: list[nn.Module],
    obstacles: dict[nn.Module, str | None],
    names: dict[nn.Module, list[str]],
) -> str | None:
    for other in tied:
        if obstacles.get(other, "it is no layer") is not None or _layout(other) != _layout(module):
            return f"its weight is tied to {names[other][0] or 'the model'}, which is left alone"
    return None
