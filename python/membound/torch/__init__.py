"""Inference drop-ins for nn.Embedding, nn.EmbeddingBag and nn.Linear, on membound's tables.

import membound.torch

print(membound.torch.swap(model, "q8_0"))  # says what it swapped and what it left alone
with torch.inference_mode():
    model(ids)
"""

from ._modules import Embedding, EmbeddingBag, Linear
from ._swap import Report, swap

__all__ = ["Embedding", "EmbeddingBag", "Linear", "Report", "swap"]
