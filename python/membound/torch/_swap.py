"""Swapping the drop-ins into a model."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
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

    swapped: dict[str, str] = field(default_factory=dict)
    """The modules that were replaced, each with the format that it now has."""
    skipped: dict[str, str] = field(default_factory=dict)
    """Every other module that holds a matrix, with the reason why it was left alone."""
    bytes_before: int = 0
    """The size of the weights that were replaced, with tied ones counted once."""
    bytes_after: int = 0

    def __str__(self) -> str:
        lines = [
            f"swapped {len(self.swapped)} modules: "
            f"{self.bytes_before / 1e6:.1f} MB became {self.bytes_after / 1e6:.1f} MB",
            *(f"  {format}: {names}" for format, names in _grouped(self.swapped)),
            *(f"  left alone {names}: {reason}" for reason, names in _grouped(self.skipped)),
        ]
        return "\n".join(lines)


def _grouped(remarks: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Each distinct remark, with a short list of the modules that it is about."""
    for remark in dict.fromkeys(remarks.values()):
        names = [name or "the model itself" for name in remarks if remarks[name] == remark]
        more = f" and {len(names) - 2} more" if len(names) > 2 else ""
        yield remark, ", ".join(names[:2]) + more


def _is_conv1d(module: nn.Module) -> bool:
    """Whether this is GPT-2's transposed Linear. Asking by name spares importing transformers."""
    kind = type(module)
    return kind.__name__ == "Conv1D" and kind.__module__.startswith("transformers.")


def _multiplies(module: nn.Module) -> bool:
    return type(module) is nn.Linear or _is_conv1d(module)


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


class _Survey:
    """A model's modules: where each sits, which share a weight, and what keeps each from a swap."""

    def __init__(self, model: nn.Module, exclude: list[str]) -> None:
        self.names: dict[Any, list[str]] = defaultdict(list)  # one may sit in several places
        for name, module in model.named_modules(remove_duplicate=False):
            self.names[module].append(name)
        for pattern in exclude:
            if not any(_matches(name, pattern) for names in self.names.values() for name in names):
                raise ValueError(f"exclude has {pattern!r}, which matches no module")
        self._holders = defaultdict(list)
        for module in self.names:
            for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
                self._holders[_memory_of(tensor)].append(module)
        self._obstacles = {
            module: _obstacle(module, names, exclude) for module, names in self.names.items()
        }
        self._head = getattr(model, "get_output_embeddings", lambda: None)()

    def tied_to(self, module: Any) -> list[nn.Module]:
        """Every module that holds this one's weight, itself included."""
        return self._holders[_memory_of(module.weight)]

    def obstacle(self, module: nn.Module) -> str | None:
        if self._obstacles[module]:
            return self._obstacles[module]
        for other in self.tied_to(module):
            if self._obstacles[other] or _layout(other) != _layout(module):
                name = self.names[other][0] or "the model"
                return f"its weight is tied to {name}, which is left alone"
        return None

    def is_head(self, module: nn.Module) -> bool:
        """Whether this module's weight turns a language model's last state into logits."""
        tied = self.tied_to(module)
        return self._head in tied or {nn.Linear, nn.Embedding} <= set(map(type, tied))


def _holds_a_matrix(module: nn.Module) -> bool:
    return isinstance(module, TableModule | nn.Linear | nn.Embedding | nn.EmbeddingBag) or any(
        not nn.parameter.is_lazy(parameter) and parameter.dim() >= 2
        for parameter in module.parameters(recurse=False)
    )


def _safe_head_format(format: str, weight: Tensor) -> str:
    # A last hidden state can have a few channels hundreds of times the rest, which magnify rounding
    # straight into the logits. GPT-2's perplexity rises 7% with a q8_0 head, and 40-fold with q4_0.
    if format in ("f64", "f32", "f16", "bf16"):
        return format
    return "bf16" if weight.dtype is torch.bfloat16 else "f16"


def swap(
    model: nn.Module,
    format: str = "q8_0",
    exclude: Iterable[str] = (),
    exact: bool = False,
    head_format: str | None = None,
) -> Report:
    """Replaces a model's Linear, Embedding, EmbeddingBag and Conv1D modules, in place.

    Their weights are converted to `format`. Tied weights become one table, or are all left alone.
    A language model's output layer keeps at least 16 bits, unless `head_format` names its format.
    `exclude` holds names of modules to leave, with everything inside them; shell patterns such as
    "*.attn" work. `exact` is as in Linear. If this raises, the model is unchanged.
    """
    for wanted in (format, head_format or format):
        if wanted not in formats(writable=True):
            raise ValueError(f"a format must be one of {', '.join(formats(True))}, not {wanted!r}")
    if _obstacle(model, [], []) is None:
        raise ValueError(
            f"a lone {type(model).__name__} cannot be replaced in place: "
            "make a membound.torch module from its weight"
        )
    survey = _Survey(model, [exclude] if isinstance(exclude, str) else list(exclude))
    report = Report()
    replacements: dict[nn.Module, TableModule] = {}
    for module, names in survey.names.items():
        if module in replacements or not _holds_a_matrix(module):
            continue
        if obstacle := survey.obstacle(module):
            report.skipped.update(dict.fromkeys(names, obstacle))
            continue
        tied, chosen = survey.tied_to(module), format
        if survey.is_head(module):
            chosen = head_format or _safe_head_format(format, module.weight)
        try:
            pack = any(map(_multiplies, tied))
            matrix = make_matrix(module.weight, chosen, pack, _is_conv1d(module))
        except ValueError as error:
            report.skipped.update(dict.fromkeys(names, str(error)))
            continue
        replacements.update({holder: _replacement(holder, matrix, exact) for holder in tied})
        report.bytes_before += module.weight.nbytes
        report.bytes_after += matrix.table.nbytes

    for module, replacement in replacements.items():
        for name in survey.names[module]:
            parent, _, child = name.rpartition(".")
            setattr(model.get_submodule(parent), child, replacement)
            report.swapped[name] = replacement.table.format
    return report
