"""The examples and the manual's code, on a small model made here so that nothing is downloaded."""

import re
import runpy
import sys
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train([str(ROOT / "examples" / "lighthouse.txt")], 320, show_progress=False)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = transformers.GPT2Config(
        vocab_size=352,
        n_positions=64,
        n_embd=64,
        n_layer=1,
        n_head=2,
        bos_token_id=0,
        eos_token_id=0,
    )
    torch.manual_seed(0)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    return folder


@pytest.fixture
def run_example(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_language_model(model, run_example):
    printed = run_example("language_model.py", model, "--tokens", 2, "--rounds", 1)
    plain, q8_0, q4_0 = map(float, re.findall(r"^\w+ (?:f32|q\d_0) +([\d.]+)", printed, re.M))
    assert q8_0 == pytest.approx(plain, rel=0.01)
    assert q4_0 == pytest.approx(plain, rel=0.05)


def test_pool_embeddings(model, run_example):
    printed = run_example("pool_embeddings.py", model, "--tensor", "transformer.wte.weight")
    assert "into 4 sentences" in printed and "matches PyTorch" in printed


def test_the_manual(model, monkeypatch, tmp_path):
    (tmp_path / "gpt2").symlink_to(model)
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(), re.S)
    assert blocks
    exec("\n".join(blocks).replace('"wte.weight"', '"transformer.wte.weight"'), {})
