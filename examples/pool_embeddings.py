"""Pools token embeddings straight from a model's safetensors file, and checks them with PyTorch.

pip install torch huggingface_hub safetensors tokenizers
python examples/pool_embeddings.py
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import snapshot_download
from safetensors import safe_open
from tokenizers import Tokenizer

import membound

SENTENCES = [
    "The cat slept on the warm windowsill.",
    "A kitten is sleeping by the window.",
    "Interest rates rose again this quarter.",
    "The bank raised its rates for the third time this year.",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "model", nargs="?", default="sentence-transformers/all-MiniLM-L6-v2", help="name or folder"
    )
    parser.add_argument("--tensor", default="embeddings.word_embeddings.weight")
    options = parser.parse_args()
    folder = Path(options.model)
    if not folder.is_dir():
        files = ["model.safetensors", "tokenizer.json"]
        folder = Path(snapshot_download(options.model, allow_patterns=files))

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    bags = [tokenizer.encode(text, add_special_tokens=False).ids for text in SENTENCES]
    ids = list(itertools.chain(*bags))
    offsets = [0, *itertools.accumulate(map(len, bags[:-1]))]

    # Nothing is loaded: only the pages that hold these rows are read from the file.
    table = membound.open(folder / "model.safetensors", options.tensor)
    pooled = table.bag(ids, offsets, mode="mean")

    with safe_open(folder / "model.safetensors", "pt") as file:
        weight = file.get_tensor(options.tensor).float()
    expected = torch.nn.functional.embedding_bag(torch.tensor(ids), weight, torch.tensor(offsets))
    np.testing.assert_allclose(pooled, expected, rtol=1e-5, atol=1e-7)
    print(f"{table}: pooled {len(ids)} tokens into {len(pooled)} sentences")
    print(f"matches PyTorch to within {np.abs(pooled - expected.numpy()).max():.1e}\n")

    unit = pooled / np.linalg.norm(pooled, axis=1, keepdims=True)
    for similarities, text in zip(unit @ unit.T, SENTENCES, strict=True):
        print(*(f"{value:5.2f}" for value in similarities), "", text)


if __name__ == "__main__":
    main()
