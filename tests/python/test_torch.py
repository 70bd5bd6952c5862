"""membound.torch: the modules, against those of PyTorch."""

import copy
import io

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from torch import nn
from torch.testing import assert_close

import membound as mb
import membound.torch as mt

formats = st.sampled_from([None, "f16", "bf16", "i8", "q8_0", "q4_0", "rowwise_u4"])
dtypes = st.sampled_from([torch.float32, torch.bfloat16, torch.float16, torch.float64])


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def decoded(module):
    return module.table.read(dtype=torch.float64)


@given(
    format=formats,
    dtype=dtypes,
    batch=array_shapes(min_dims=0, min_side=0) | st.just((2, 300)),
    has_bias=st.booleans(),
)
def test_linear(format, dtype, batch, has_bias):
    plain = nn.Linear(64, 19, has_bias, dtype=dtype)
    linear = mt.Linear(plain.weight, plain.bias, format, exact=True)
    x = torch.randn(*batch, 64, dtype=dtype)
    expected = F.linear(x.double(), decoded(linear), plain.bias.double() if has_bias else None)
    tolerance = 1e-5 if dtype.itemsize > 2 else 2e-2
    assert_close(linear(x), expected.to(dtype), rtol=tolerance, atol=tolerance)
    assert_close(decoded(linear), plain.weight.double(), rtol=0, atol=0.02)


@pytest.mark.parametrize("same_isa", [True, False])
@pytest.mark.parametrize("format", ["q8_0", "f16", "fp8_e4m3"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_long_prompt_on_a_table_of_several_slabs(format, dtype, same_isa, monkeypatch):
    monkeypatch.setattr(mt._linear, "_SAME_ISA", same_isa)
    monkeypatch.setattr(mt._linear, "_SLAB_VALUES", 1)
    linear = mt.Linear(torch.randn(600, 64), torch.randn(600), format)
    x = torch.randn(100, 2, 64, dtype=dtype).transpose(0, 1)
    expected = F.linear(x.double(), decoded(linear), linear.bias.double())
    found = linear(x)
    assert found.dtype == dtype and found.is_contiguous()
    assert_close(found.double(), expected, rtol=0.01, atol=0.3)


@given(format=formats, dtype=dtypes, shape=array_shapes(min_dims=0, min_side=0))
def test_embedding(format, dtype, shape):
    embedding = mt.Embedding(torch.randn(9, 32, dtype=dtype), format, padding_idx=-1)
    ids = torch.randint(9, shape)
    assert_close(embedding(ids), F.embedding(ids, decoded(embedding).to(dtype), padding_idx=-1))


@given(
    format=formats,
    mode=st.sampled_from(["sum", "mean", "max"]),
    padding_idx=st.sampled_from([None, 2, -1]),
    last=st.booleans(),
)
def test_embedding_bag(format, mode, padding_idx, last):
    options = {"mode": mode, "padding_idx": padding_idx, "include_last_offset": last}
    bag = mt.EmbeddingBag(torch.randn(5, 32), format, **options)
    plain = nn.EmbeddingBag.from_pretrained(decoded(bag).float(), **options)
    ids, offsets = torch.randint(5, (12,)), torch.tensor([0, 3, 3, 12])
    weights = torch.randn(12) if mode == "sum" else None
    assert_close(bag(ids, offsets, weights), plain(ids, offsets, weights))
    assert_close(bag(ids.view(3, 4)), plain(ids.view(3, 4)))


def test_a_module_on_a_file(tmp_path):
    weight = torch.randn(9, 32)
    mb.Table(weight).save(tmp_path / "t.safetensors")
    table = mb.open(tmp_path / "t.safetensors")
    assert mt.Embedding(table).table is table
    assert_close(mt.Embedding(table)(torch.tensor([8, 0])), weight[[8, 0]])
    assert_close(mt.Linear(table)(weight), weight @ weight.T)


def test_wrong_arguments():
    weight = torch.randn(4, 32)
    with pytest.raises(ValueError, match="two axes"):
        mt.Embedding(weight[0])
    with pytest.raises(ValueError, match="bias must have shape"):
        mt.Linear(weight, weight[0])
    with pytest.raises(ValueError, match="padding_idx"):
        mt.Embedding(weight, padding_idx=4)
    with pytest.raises(ValueError, match="mode"):
        mt.EmbeddingBag(weight, mode="min")
    with pytest.raises(ValueError, match="one axis with offsets"):
        mt.EmbeddingBag(weight)(torch.tensor([0]))
    with pytest.raises(IndexError):
        mt.Embedding(weight)(torch.tensor([4]))
    with pytest.raises(TypeError, match="floats"):
        mt.Linear(weight)(torch.ones(32, dtype=torch.int64))
    for count in (1, 5000):
        with pytest.raises(ValueError, match="31"):
            mt.Linear(weight)(torch.ones(count, 31))


def test_gradients_are_refused():
    linear, x = mt.Linear(torch.randn(4, 32), torch.ones(4)), torch.ones(32, requires_grad=True)
    with pytest.raises(RuntimeError, match=r"inference.*no_grad"):
        linear(x)
    with pytest.raises(RuntimeError, match="inference"):
        mt.EmbeddingBag(torch.randn(4, 32), mode="sum")(torch.zeros(32).int(), torch.tensor([0]), x)
    with torch.no_grad():
        linear(x)
    assert not linear(x.detach()).requires_grad
    with pytest.raises(RuntimeError, match="inference"):
        linear.requires_grad_()(x.detach())


def test_a_head_may_be_trained_on_top():
    head = nn.Linear(32, 1)
    head(mt.Embedding(torch.ones(4, 32), "f16")(torch.tensor([1]))).backward()
    assert_close(head.weight.grad, torch.ones(1, 32))


@pytest.mark.parametrize("context", [torch.enable_grad, torch.inference_mode])
def test_the_weight_reads_like_a_tensor(context):
    linear = mt.Linear(torch.randn(4, 32), format="q8_0")
    values, x = decoded(linear).float(), torch.randn(2, 32)
    with context():
        weight = linear.weight
        assert (weight.shape, weight.dtype, weight.device) == (values.shape, x.dtype, x.device)
        assert_close(x @ weight.T, x @ values.T)
        assert_close(weight[1:3].clone(), values[1:3])
        assert_close(torch.cat([weight, weight.data]), torch.cat([values, values]))
        assert_close(torch.from_numpy(weight.detach().cpu().numpy()), values)
        assert_close(copy.deepcopy(weight), values)
        assert weight[0].tolist() == values[0].tolist()
        assert weight[1, 2].item() == values[1, 2]
        assert torch.equal(F.linear(x, weight), linear(x))
        assert "q8_0" in repr(weight) and "q8_0" in repr(linear)


@pytest.mark.parametrize("context", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "write",
    [
        "module.weight.zero_()",
        "module.weight.data.normal_()",
        "module.weight.data[1].zero_()",
        "module.weight[1] = 0",
        "module.weight.T[1] += 1",
        "module.weight.data = torch.ones(4, 32)",
        "torch.ones(4, 32, out=module.weight)",
        "nn.init.normal_(module.weight)",
        "module.weight.requires_grad_()",
        "module.weight.requires_grad = True",
        "module.weight = nn.Parameter(torch.ones(4, 32))",
    ],
)
def test_writes_to_the_weight_are_refused_and_not_lost(write, context):
    module = mt.Embedding(torch.randn(4, 32), "f16")
    with context(), pytest.raises((RuntimeError, AttributeError), match="load_state_dict"):
        exec(write, {"module": module, "torch": torch, "nn": nn})


def test_freezing_what_is_frozen():
    module = mt.Embedding(torch.randn(4, 32))
    module.weight.requires_grad = False
    assert not module.weight.requires_grad_(False).requires_grad


def test_to():
    model = nn.Sequential(mt.Embedding(torch.randn(9, 32)), mt.Linear(torch.randn(4, 32)))
    ids = torch.tensor([1, 2])
    expected = model(ids)
    assert model.to("cpu").bfloat16()(ids).dtype == model[0].weight.dtype == torch.bfloat16
    assert_close(model.float().share_memory()(ids), expected)
    with pytest.raises(RuntimeError, match="run on the CPU"):
        model.to("meta")


class Tiny(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(50, 32)
        self.bag = nn.EmbeddingBag(50, 32, padding_idx=0, include_last_offset=True)
        self.hidden = nn.Linear(32, 32)
        self.head = nn.Linear(32, 50, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, ids):
        offsets = torch.arange(len(ids) + 1) * ids.shape[1]
        x = self.embed(ids).mean(1) + self.bag(ids) + self.bag(ids.flatten(), offsets)
        return self.head(self.hidden(x).relu().to(self.head.weight.dtype))


@pytest.fixture
def tiny():
    model = Tiny()
    mt.swap(model, "q4_0", head_format="q4_0")
    return model


def test_state_dict_fits_the_plain_model_and_back(tiny):
    state, plain, ids = tiny.state_dict(), Tiny(), torch.randint(50, (3, 4))
    assert list(state) == list(plain.state_dict())
    assert state["head.weight"] is state["embed.weight"]
    plain.load_state_dict(state)
    assert_close(plain(ids), tiny(ids), rtol=0, atol=0.05)

    other = Tiny()
    mt.swap(other, "q4_0", head_format="q4_0")
    other.load_state_dict(state)
    assert torch.equal(other(ids), tiny(ids))
    assert other.head.table is other.embed.table
    assert other.head.table.packed and other.head.table.format == "q4_0"

    state["hidden.weight"].zero_()
    assert tiny.state_dict()["hidden.weight"].any()


def test_a_wrong_state_dict(tiny):
    state = tiny.state_dict()
    with pytest.raises(RuntimeError, match=r"size mismatch for bag\.weight"):
        tiny.load_state_dict({**state, "bag.weight": torch.ones(3, 32)})
    state["bag.extra"] = state.pop("bag.weight")
    assert tuple(tiny.load_state_dict(state, strict=False)) == (["bag.weight"], ["bag.extra"])


def test_loading_does_not_borrow_the_state():
    module, values = mt.Embedding(torch.zeros(2, 4)), torch.ones(2, 4)
    module.load_state_dict({"weight": values})
    values.zero_()
    assert module(torch.tensor(1)).all()


def saved_and_loaded(model):
    file = io.BytesIO()
    torch.save(model, file)
    file.seek(0)
    return torch.load(file, weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved_and_loaded])
def test_copies(tiny, duplicate):
    twin, ids = duplicate(tiny), torch.randint(50, (3, 4))
    expected = tiny(ids)
    assert torch.equal(twin(ids), expected)
    assert twin.head.weight is twin.embed.weight
    twin.load_state_dict(Tiny().state_dict())
    assert torch.equal(tiny(ids), expected)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_compile_without_graph_breaks(tiny):
    compiled = torch.compile(tiny, fullgraph=True, dynamic=True)
    with torch.no_grad():
        for shape in [(3, 4), (5, 2)]:
            ids = torch.randint(50, shape)
            assert_close(compiled(ids), tiny(ids), rtol=0, atol=0.02)
        tiny.load_state_dict(Tiny().state_dict())
        assert_close(compiled(ids), tiny(ids), rtol=0, atol=0.02)


def test_layers_share_a_compiled_graph():
    graphs, x = [], torch.randn(2, 32)
    run = torch.compile(lambda layer, x: layer(x), backend=lambda g, _: graphs.append(g) or g)
    for _ in range(3):
        layer = mt.Linear(torch.randn(4, 32), format="q8_0")
        assert torch.equal(run(layer, x), layer(x))
    assert len(graphs) == 1
    with pytest.raises(RuntimeError, match="inference"):
        run(layer, x.requires_grad_())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("tracer", ["export", "jit"])
def test_traces_do_not_freeze_the_first_answer(tiny, tracer):
    if tracer == "jit" and not hasattr(torch.jit, "trace"):
        pytest.skip("this PyTorch has no TorchScript")
    first, second = torch.randint(50, (2, 3, 4))
    if tracer == "jit":
        traced = torch.jit.trace(tiny, first)
    else:
        traced = torch.export.export(tiny, (first,)).module()
    assert_close(traced(second), tiny(second))


def test_a_graph_that_outlives_its_table():
    with pytest.raises(RuntimeError, match="table is gone"):
        torch.ops.membound.decode(torch.tensor(1), 2, 2, torch.float32)
