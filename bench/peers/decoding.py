"""GPT-2 decoding, by the functions of examples/language_model.py."""

import copy
import runpy
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import membound.torch

from .race import Array, Contender, Skipped
from .results import OURS

MODEL = "openai-community/gpt2"
TOKENS = 32
EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "language_model.py"))


class Decoding:
    """The answer is the perplexity on the example's text, and an operation is one token."""

    def __init__(self, format: str) -> None:
        hub: Any = transformers
        hub.logging.disable_progress_bar()
        try:
            tokenizer = hub.AutoTokenizer.from_pretrained(MODEL)
            plain = hub.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
        except OSError as error:
            raise Skipped(f"{MODEL} did not load: {error}") from error
        self.ids = tokenizer(EXAMPLE["TEXT"].read_text(), return_tensors="pt").input_ids
        # Loaded weights may still lie in their file. A copy has huge pages.
        plain, swapped = copy.deepcopy(plain), copy.deepcopy(plain)
        self.bytes = membound.torch.swap(swapped, format).bytes_after
        self.contenders = [
            self.contender(OURS, "membound.torch", swapped),
            self.contender("PyTorch", "PyTorch f32", plain),
        ]

    def expected(self) -> tuple[Array, float]:
        perplexity = self.contenders[-1].answer()
        return np.array([perplexity]), perplexity

    def contender(self, family: str, name: str, model: Any) -> Contender:
        with torch.inference_mode():
            perplexity = EXAMPLE["perplexity"](model, self.ids)

        def run(first: int, calls: int) -> float:
            with torch.inference_mode():
                speeds = [EXAMPLE["decoding_speed"](model, self.ids, TOKENS) for _ in range(calls)]
            return float(sum(TOKENS / speed for speed in speeds))

        return Contender(
            family, name, "tensors", run, lambda: perplexity, tolerance=0.15, operations=TOKENS
        )
