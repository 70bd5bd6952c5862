"""DeepSeek's compression of a vocabulary, which its checkpoints leave to the tokenizer."""

import importlib
import os
import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

_BLANKS = re.compile("[ \t\r\n]+")


def compress_tokens(path: str | os.PathLike[str]) -> NDArray[np.int64]:
    """Make the token map of DeepSeek's Engram from a tokenizer.json, or the folder that holds one.

    Tokens that differ only in case, accents or the space around them get one number. This needs
    the `tokenizers` package, whose Unicode tables are the ones that the models were trained with.
    """
    tokenizers = importlib.import_module("tokenizers")
    file = Path(path, "tokenizer.json") if Path(path).is_dir() else Path(path)
    description = file.read_text(encoding="utf-8")
    try:
        tokenizer = tokenizers.Tokenizer.from_str(description)
    except Exception as error:  # the package raises nothing narrower
        raise ValueError(f"{file} is not a tokenizer: {error}") from error
    steps = tokenizers.normalizers
    folding = steps.Sequence([steps.NFKC(), steps.NFD(), steps.StripAccents(), steps.Lowercase()])
    trimming = steps.Strip()

    def key_of(token: int) -> str:
        text: str = tokenizer.decode([token], skip_special_tokens=False)
        if "\N{REPLACEMENT CHARACTER}" in text:  # a part of a character
            return str(tokenizer.id_to_token(token))
        folded = _BLANKS.sub(" ", folding.normalize_str(text))
        if folded == " ":
            return folded
        # DeepSeek marks a lone space with this private character, so it too becomes a space.
        return str(trimming.normalize_str(folded)).replace("\ue000", " ") or text

    numbers: dict[str, int] = {}
    keys = map(key_of, range(tokenizer.get_vocab_size()))
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)
