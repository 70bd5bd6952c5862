"""Runs a language model from the model hub at q8_0 and q4_0, beside plain PyTorch in float32.

pip install torch transformers
python examples/language_model.py                             # GPT-2
python examples/language_model.py HuggingFaceTB/SmolLM2-135M
"""

import argparse
import copy
import statistics
import time
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import membound
import membound.torch

TEXT = Path(__file__).with_name("lighthouse.txt")


def perplexity(model: Any, ids: torch.Tensor) -> float:
    logits = model(ids).logits[0]
    return float(torch.nn.functional.cross_entropy(logits[:-1], ids[0, 1:]).exp())


def prompt_speed(model: Any, ids: torch.Tensor) -> float:
    """Tokens a second when a whole prompt is read at once."""
    start = time.perf_counter()
    model(ids, logits_to_keep=1)
    return ids.shape[1] / (time.perf_counter() - start)


def decoding_speed(model: Any, ids: torch.Tensor, tokens: int) -> float:
    """Tokens a second when each is chosen greedily from the one before."""
    first = ids[:, :1]
    options = {"attention_mask": torch.ones_like(first), "do_sample": False, "pad_token_id": 0}
    start = time.perf_counter()
    model.generate(first, min_new_tokens=tokens, max_new_tokens=tokens, **options)
    return tokens / (time.perf_counter() - start)


def summary(speeds: list[float], baseline: list[float]) -> str:
    median = statistics.median(speeds)
    spread = (max(speeds) - min(speeds)) / 2 / median
    return f"{median:8.1f} ±{spread:3.0%} {median / statistics.median(baseline):5.2f}x"


@torch.inference_mode()
def compare(models: dict[str, Any], ids: torch.Tensor, tokens: int, rounds: int) -> None:
    perplexities = {name: perplexity(model, ids) for name, model in models.items()}
    prompt: dict[str, list[float]] = {name: [] for name in models}
    decoding: dict[str, list[float]] = {name: [] for name in models}
    for _ in range(rounds):  # in turns, so that a busy moment does not fall on one model
        for name, model in models.items():
            prompt[name].append(prompt_speed(model, ids))
            decoding[name].append(decoding_speed(model, ids, tokens))

    print(f"\n{'':14} {'perplexity':>16} {'prompt, tokens/s':>21} {'decoding, tokens/s':>21}")
    plain = next(iter(models))
    for name, value in perplexities.items():
        print(
            f"{name:14} {value:8.3f} {value / perplexities[plain] - 1:+7.2%}",
            f" {summary(prompt[name], prompt[plain])}  {summary(decoding[name], decoding[plain])}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", default="openai-community/gpt2", help="name or folder")
    parser.add_argument("--formats", nargs="+", default=["q8_0", "q4_0"])
    parser.add_argument("--head-format", help="the output layer's; by default it keeps 16 bits")
    parser.add_argument("--tokens", type=int, default=64, help="to decode in a round")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=membound.threads())
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    membound.set_threads(options.threads)

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    plain = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    ids = tokenizer(TEXT.read_text(), return_tensors="pt").input_ids
    ids = ids[:, : plain.config.max_position_embeddings]
    print(f"{options.model}: {ids.shape[1]} tokens, {options.threads} threads, {membound.isa()}")

    models = {"PyTorch f32": plain}
    for format in options.formats:
        model = models[f"membound {format}"] = copy.deepcopy(plain)
        print(membound.torch.swap(model, format, head_format=options.head_format))
    compare(models, ids, options.tokens, options.rounds)


if __name__ == "__main__":
    main()
