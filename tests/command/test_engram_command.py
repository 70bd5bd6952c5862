"""engram --layer, against plain NumPy."""

import engram_models as models
import numpy as np
import pytest

QWEN = ("engram", "model", "--layer", 1)


@pytest.fixture
def qwen():
    model = models.qwen(streams=2, width=12)
    model.save("model")
    return model


@pytest.mark.parametrize("name", ["qwen-fp8", "v41", "demo"])
def test_state_carries_from_run_to_run(saved, npy, rng, name):
    model = models.MODELS[name]()
    common = ["engram", model.save("model"), "--layer", model.layer]
    if model.token_map is not None:
        common += ["--token-map", npy("map", model.token_map)]
    tokens, mask, hidden = (
        rng.integers(0, 50, (2, 40)),
        rng.random((2, 40)) > 0.1,
        model.hidden(2, 40),
    )
    expected = np.stack([model.run(*each) for each in zip(tokens, hidden, mask, strict=True)])
    for chunk, options in (
        (slice(0, 35), "--save-history h1.npy --save-past p1.npy"),
        (slice(35, 36), "--history h1.npy --past p1.npy --save-history h2.npy --save-past p2.npy"),
        (slice(36, 40), "--history h2.npy --past p2.npy --memory 32M"),
    ):
        got = saved(
            *(*common, *options.split(), "--tokens", npy("tokens", tokens[:, chunk])),
            *("--hidden", npy("hidden", hidden[:, chunk]), "--mask", npy("mask", mask[:, chunk])),
        )
        assert got.shape == expected[:, chunk].shape
        np.testing.assert_allclose(got, expected[:, chunk], 2e-4, 2e-4)


def test_gguf_prints_a_position_to_a_line(printed, npy):
    model = models.v41()
    hidden = model.hidden(3)
    arguments = ("--layer", 14, "--tokens", "4,5,6", "--hidden", npy("hidden", hidden), "--exact")
    got = printed("engram", model.save_gguf("model.gguf"), *arguments)
    np.testing.assert_allclose(got, model.run([4, 5, 6], hidden).reshape(3, -1), 2e-4, 2e-4)


def test_rows(printed, saved, qwen):
    rows = qwen.rows([3, 4, 5, 6]).tolist()
    for text in ("3,4,5,6", "3\n4\n5\n6\n"):
        assert printed(*QWEN, "--rows", "--tokens", "-", input=text) == rows
    assert printed(*QWEN, "--rows", "--tokens", "3 4 5\n3") == [*rows[:3], rows[0]]
    assert printed(*QWEN, "--rows", "--tokens", "6", "--history", "3,4,5") == rows[3:]
    batch = saved(*QWEN, "--rows", "--tokens", "[[6], [4]]", "--history", "4 5\n-1 3")
    assert batch.tolist() == [[rows[3]], [rows[1]]]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "needs --tokens"),
        ("--tokens 1", 2, "needs --hidden"),
        ("--tokens 1 --rows --hidden h.npy", 2, "--hidden does not go with --rows"),
        ("--tokens 1 --rows --ids 1", 2, "--ids does not go with --layer"),
        ("--tokens 1,50 --rows", 1, "token 50 at position 1 "),
        ("--tokens 1,2 --hidden h.npy", 1, "tokens need 2 x 2 x 12"),
        ("--tokens 1 --hidden 1,2,3", 1, "a vector has 3 values"),
        ("--tokens 1 --hidden h.npy --history 2", 1, "past rows are missing"),
        ("--tokens 1 --hidden h.npy --history 2 --past h.npy", 1, "past rows are 1 x 9 x 24"),
        ("--tokens 1 --hidden h.npy --save-past h.npy", 1, "would overwrite"),
        ("--tokens 1 --hidden h.npy --save-past s.npy --save-history s.npy", 1, "both name"),
        ("--tokens 1 --rows --mask 2", 1, "0 and 1, not 2"),
        ("--tokens 1 --rows --history [[1],[2]]", 1, "2 sequences"),
        ("--tokens 1 --rows --config none.json", 1, "none.json"),
    ],
)
def test_refusals(membound, npy, qwen, line, status, message):
    npy("h", qwen.hidden(1))
    assert message in membound.fails(*QWEN, *line.split(), status=status)
