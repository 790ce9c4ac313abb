"""Pruning whole models, pruning during training, and loading the result."""

import copy
import os
import subprocess
import sys
from contextlib import nullcontext
from datetime import timedelta

import pytest
import torch
from torch import distributed, nn
from torch.nn.utils import parametrizations

from blksp.nn import BlockSparseLinear, load_sparse, sparsify
from support import S, assert_close, assert_equal, element_mask


def mlp(device):
    return nn.Sequential(nn.Linear(40, 64), nn.Tanh(), nn.Linear(64, 30)).to(device)


def kept_elements(layer):
    mask = element_mask(layer.layout.to_mask(layer.weight.device), layer.layout.block_size)
    return mask[0, : layer.out_features, : layer.in_features]


@torch.no_grad()
def mask_like(model, twin):
    """Zeroes in the dense twin what the model has dropped."""
    for name, layer in model.named_modules():
        if isinstance(layer, BlockSparseLinear):
            dense, mask = twin.get_submodule(name), kept_elements(layer)
            dense.weight *= mask if isinstance(dense, nn.Linear) else mask.T


def with_twin(model, *arguments):
    twin = copy.deepcopy(model)
    names = sparsify(model, S, 0.5, *arguments)
    mask_like(model, twin)
    return names, twin


def snapshot(model):
    return list(model.modules()), copy.deepcopy(model.state_dict())


def assert_unchanged(model, before):
    assert list(model.modules()) == before[0]
    torch.testing.assert_close(model.state_dict(), before[1], rtol=0, atol=0)


def test_the_blocks_of_the_largest_norm_stay(device):
    model = nn.Sequential(nn.Linear(40, 32, device=device)).eval()
    # The last column of blocks is half as wide, so its 5 counts for less than a 4.
    values = torch.tensor([[[1.0, -6, 5], [4, 2, -9]]], device=device)
    model[0].weight.data = element_mask(values)[0, :, :40].clone()
    model[0].weight.requires_grad = False
    assert sparsify(model, S, 0.5) == ["0"]
    assert model[0].layout.to_mask().tolist() == [[[0, 1, 0], [1, 0, 1]]]
    assert (model[0].training, model[0].weight.requires_grad) == (False, False)
    model[0].prune(0.9)
    assert model[0].layout.block_count == 3
    model[0].prune(0.01)
    assert model[0].layout.to_mask().tolist() == [[[0, 0, 0], [0, 0, 1]]]
    assert model[0].dense_weight().unique().tolist() == [-9, 0]


@pytest.mark.parametrize("include", ["2", ["[12]"], lambda name, layer: layer.in_features == 64])
def test_include_chooses_the_layers(device, include):
    model = mlp(device)
    assert sparsify(model, S, 0.5, include) == ["2"]
    assert type(model[0]) is nn.Linear


@pytest.mark.parametrize(
    ("spoil", "arguments", "message"),
    [
        (None, (S, 0), "density is 0"),
        (None, (S, float("nan")), "density is nan"),
        (None, (48, 0.5), "block_size is 48"),
        (None, (S, 0.5, ["0", "mlp"]), "'mlp', which matches no linear layer"),
        (None, (S, 0.5, 3), "include has 3"),
        (lambda model: model[2].to("meta"), (S, 0.5), "2 is on the meta device"),
        (lambda model: sparsify(model, S, 0.5, "2"), (32, 0.5), "2 has blocks of 16"),
    ],
)
def test_a_refusal_prunes_nothing(spoil, arguments, message):
    model = mlp("cpu")
    if spoil:
        spoil(model)
    with pytest.raises((TypeError, ValueError), match=message):
        sparsify(model, *arguments)
    assert type(model[0]) is nn.Linear


class Negated(nn.Linear):
    def forward(self, x):
        return -super().forward(x)


def test_ties_hooks_and_other_forwards_keep_working(device):
    a, b, shared, hooked, normed = (nn.Linear(32, 32) for _ in range(5))
    b.weight, shared.bias = a.weight, a.bias
    hooked.register_forward_hook(lambda layer, x, y: 2 * y)
    model = nn.Sequential(a, b, shared, shared, hooked, Negated(32, 32)).to(device)
    with pytest.warns(UserWarning, match=r"1 \(its weight is tied\), 4 \(it has hooks\), 5 \(it"):
        names, twin = with_twin(model, "*")
    assert names == ["2"]
    assert model[2] is model[3]
    assert model[2].bias is a.bias
    x = torch.randn(4, 32, device=device)
    assert_close(model(x), twin(x))

    model = nn.Sequential(parametrizations.weight_norm(normed.to(device)))
    weight = normed.weight
    sparsify(model, S, 0.5)
    assert_equal(model[0].dense_weight(), weight * kept_elements(model[0]))


def project(layer, x):
    return x @ layer.weight.T


@pytest.mark.parametrize(
    ("use", "pruned"),
    [
        (lambda self, x: x @ self.a.weight, ["items.0", "inner.b"]),
        (lambda self, x: x * self.inner.b.weight.shape[0], ["a", "items.0"]),
        (lambda self, x: x @ self.items[0].weight, ["inner.b"]),
        (lambda self, x: sum(x @ layer.weight for layer in self.items), ["inner.b"]),
        (lambda self, x: project(self.a, x), ["inner.b"]),
        (lambda self, x: x @ getattr(self.a, "weight", None), ["inner.b"]),
        (lambda self, x: self.a(x.to(self.a.weight.dtype)), ["a", "items.0", "inner.b"]),
    ],
)
def test_a_weight_that_a_module_reads_stays_dense(device, use, pruned):
    model = type("Reader", (nn.Module,), {"forward": use})()
    model.a, model.items = nn.Linear(32, 32), nn.ModuleList([nn.Linear(32, 32)])
    model.inner = nn.Module()
    model.inner.b = nn.Linear(32, 32)
    names, twin = with_twin(model.to(device))
    assert names == pruned
    x = torch.randn(4, 32, device=device)
    assert_close(model(x), twin(x))


def test_a_layer_that_is_handed_to_a_reader_stays_dense(device):
    head = type("Head", (nn.Module,), {"forward": lambda self, layer, x: project(layer, x)})
    model = type("Model", (nn.Module,), {"forward": lambda self, x: self.head(self.a, x)})()
    model.head, model.a, model.inner = head(), nn.Linear(32, 32), nn.Module()
    model.inner.b = nn.Linear(32, 32)
    assert sparsify(model.to(device), S, 0.5) == ["inner.b"]


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("is_training", [False, True])
def test_pytorchs_encoder(device, is_training):
    layer = nn.TransformerEncoderLayer(32, 2, 64, dropout=0, batch_first=True)
    model = nn.TransformerEncoder(layer, 1).to(device).train(is_training)
    restored = copy.deepcopy(model)
    names, twin = with_twin(model)
    assert names == ["layers.0.linear1", "layers.0.linear2"]
    load_sparse(restored, model.state_dict())
    x = torch.randn(2, 5, 32, device=device)
    padding = torch.arange(5, device=device) >= torch.tensor([[5], [3]], device=device)
    with torch.set_grad_enabled(is_training):
        expected, *found = (m(x, src_key_padding_mask=padding) for m in (twin, model, restored))
    for y in found:
        assert_close(y[~padding], expected[~padding])


SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 48}


@pytest.mark.parametrize(
    ("kind", "options", "dense"),
    [
        ("GPT2LMHeadModel", {"bos_token_id": 0, "eos_token_id": 0}, {"lm_head"}),
        ("LlamaForCausalLM", {"intermediate_size": 64}, set()),
        ("BertForMaskedLM", {"intermediate_size": 64}, {"decoder"}),
        (
            "T5ForConditionalGeneration",
            {"d_ff": 64, "d_kv": 16, "num_decoder_layers": 1, "decoder_start_token_id": 0},
            {"lm_head"},
        ),
    ],
)
def test_transformers_models_are_pruned_saved_and_restored(device, tmp_path, kind, options, dense):
    architecture = getattr(pytest.importorskip("transformers"), kind)
    safetensors = pytest.importorskip("safetensors.torch")
    config = architecture.config_class(**SIZES, **options)
    model, restored = (architecture(config).to(device).eval() for _ in range(2))
    _, twin = with_twin(model)
    left = [n for n, m in model.named_modules() if type(m).__name__ in ("Linear", "Conv1D")]
    assert {name.rpartition(".")[2] for name in left} == dense
    model.save_pretrained(tmp_path)
    load_sparse(restored, safetensors.load_file(tmp_path / "model.safetensors"))
    tokens = torch.randint(48, (2, 6), device=device)
    expected, found, again = (m(tokens, labels=tokens).logits for m in (twin, model, restored))
    assert_close(found, expected)
    assert_equal(again, found)


def conv1d_mlp(device):
    conv1d = pytest.importorskip("transformers.pytorch_utils").Conv1D
    return nn.Sequential(conv1d(64, 40), nn.Tanh(), conv1d(30, 64)).to(device)


@pytest.mark.parametrize("make_model", [mlp, conv1d_mlp])
@pytest.mark.parametrize(
    "make_optimizer",
    [
        lambda parameters: torch.optim.AdamW(parameters, 0.01, eps=1e-3, amsgrad=True),
        lambda parameters: torch.optim.SGD(parameters, 0.01, momentum=0.9),
    ],
)
def test_training_goes_on_as_under_a_mask(device, make_model, make_optimizer):
    model = make_model(device)
    twin = copy.deepcopy(model)
    optimizers = [make_optimizer(m.parameters()) for m in (model, twin)]
    for density in (None, 0.75, None, 0.4, None):
        x = torch.randn(4, 40, device=device)
        losses = [m(x).sin().sum() for m in (model, twin)]  # Their graphs outlive the pruning.
        sum(losses).backward()
        if density:
            sparsify(model, S, density, optimizer=optimizers[0])
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        mask_like(model, twin)
        assert_close(model(x), twin(x))
    assert [model[i].layout.block_count for i in (0, 2)] == [5, 3]


def test_state_follows_by_block_or_is_refused(device):
    model = mlp(device)
    sparsify(model, S, 1, "0")
    optimizer = torch.optim.Adafactor(model.parameters())
    model(torch.randn(4, 40, device=device)).sum().backward()
    optimizer.step()
    before, state = snapshot(model), dict(optimizer.state[model[0].weight])
    with pytest.raises(ValueError, match="'row_var' for 2 cannot be divided"):
        sparsify(model, S, 0.5, optimizer=optimizer)
    with pytest.raises(ValueError, match="not by this optimizer"):
        model[0].prune(0.5, torch.optim.Adam(model[2].parameters()))
    with pytest.raises(TypeError, match="optimizer is a LBFGS"):
        model[0].prune(0.5, torch.optim.LBFGS(model.parameters()))
    assert_unchanged(model, before)
    model[0].prune(0.5, optimizer)
    kept = state["row_var"][model[0].layout.to_mask(device).flatten()]
    assert_equal(optimizer.state[model[0].weight]["row_var"], kept)


def test_compiled_code_follows_a_pruning(device):
    torch.compiler.reset()
    model, x = mlp(device), torch.randn(4, 40, device=device)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    for density in (0.75, 0.4):
        sparsify(model, S, density)
        compiled(x).sum().backward()
        assert_close(compiled(x), model(x))


@pytest.mark.parametrize("own", [None, (S, 0.2), (S, 1), (32, 0.5)])
@pytest.mark.parametrize("is_release_0_1", [False, True])
def test_load_sparse_takes_any_pattern(device, own, is_release_0_1):
    saved, model = mlp(device), mlp(device)
    sparsify(saved, S, 0.5)
    if own:
        sparsify(model, *own)
    state = {key: x.cpu() for key, x in saved.state_dict().items()}
    if is_release_0_1:
        state = {key: x for key, x in state.items() if key.endswith(("weight", "bias"))}
        state |= {f"{i}._extra_state": saved[i].layout.to_mask() for i in (0, 2)}
    keys = list(state)
    load_sparse(model, state)
    assert list(state) == keys
    torch.testing.assert_close(model.state_dict(), saved.state_dict(), rtol=0, atol=0)
    x = torch.randn(4, 40, device=device)
    assert_equal(model(x), saved(x))


@pytest.mark.parametrize("own", [None, (S, 0.2)])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"2.bias": None}, "lacks keys 2.bias"),
        ({"3.bias": torch.zeros(1)}, "unknown keys 3.bias"),
        ({"2.bias": torch.zeros(31)}, r"2.bias has the shape \(31,\)"),
        ({"2.bias": torch.zeros(30, device="meta")}, "meta device"),
        ({"2.bias": [0.0]}, "2.bias is a list"),
        ({"2.weight": torch.zeros(5, S, S)}, "for a pattern of 4 blocks"),
        ({"2.dense_shape": torch.zeros(31, 64, 0)}, r"\(31, 64, 0\)"),
        (
            {"2.pattern": torch.full((4, 2, 2), True)},
            r"2.pattern\[0\] is \[3, 3\], but must lie in",
        ),
    ],
)
def test_a_refusal_loads_nothing(own, changes, message):
    saved, model = mlp("cpu"), mlp("cpu")
    sparsify(saved, S, 0.5)
    if own:
        sparsify(model, *own)
    before = snapshot(model)
    state = {key: x for key, x in (saved.state_dict() | changes).items() if x is not None}
    with pytest.raises((TypeError, ValueError), match=message):
        load_sparse(model, state)
    assert_unchanged(model, before)


def test_load_sparse_does_not_break_a_tie():
    saved, model = (nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 32)) for _ in range(2))
    sparsify(saved, S, 0.5)
    model[1].weight = model[0].weight
    with pytest.raises(ValueError, match="0 cannot take blocks of 16, since its weight is tied"):
        load_sparse(model, saved.state_dict())


@pytest.mark.usefixtures("_one_rank")
@pytest.mark.parametrize("way", ["prune", "sparsify", "load", "load_sparse", "unpickled"])
def test_a_wrapper_from_before_a_pruning_cannot_train(device, way):
    model, other, x = mlp(device), mlp(device), torch.randn(4, 40, device=device)
    sparsify(other, S, 0.25)
    if way not in ("sparsify", "load_sparse"):
        sparsify(model, S, 0.5)
    stale = type("Wrapper", (nn.parallel.DistributedDataParallel,), {})(model)
    if way == "unpickled":
        stale = copy.deepcopy(stale)
        model = stale.module
    if way.startswith("load"):
        (load_sparse if way == "load_sparse" else nn.Module.load_state_dict)(
            model, other.state_dict()
        )
    elif way == "sparsify":
        sparsify(model, S, 0.25)
    else:
        model[0].prune(0.25)
    with pytest.raises(RuntimeError, match="wrap the model anew"):
        stale(x)
    with torch.no_grad():
        assert_equal(stale(x), model(x))
    new = nn.parallel.DistributedDataParallel(model)
    model.load_state_dict(other.state_dict() if way.startswith("load") else model.state_dict())
    for _ in range(2):
        new(x).sum().backward()


@pytest.mark.parametrize("way", ["sparsify", "load_sparse"])
def test_an_optimizer_that_lacks_the_new_weights_cannot_step(device, way):
    model, other, x = mlp(device), mlp(device), torch.randn(4, 40, device=device)
    dense, optimizer = nn.Sequential(*model), torch.optim.SGD(model.parameters())
    sparsify(other, S, 0.5)
    sparsify(model, S, 0.5) if way == "sparsify" else load_sparse(model, other.state_dict())
    model(x).sum().backward()
    with pytest.raises(RuntimeError, match="would not train the new one"):
        optimizer.step()
    torch.optim.SGD(model.parameters()).step()
    dense(x).sum().backward()
    optimizer.step()


@pytest.mark.usefixtures("_one_rank")
@pytest.mark.parametrize("shape", [(4, 40), (2, 2, 40)])
def test_a_sharded_layer_may_have_its_result_changed_in_place(shape):
    from torch.distributed.fsdp import fully_shard

    model, x = mlp("cpu"), torch.randn(shape, requires_grad=True)
    model[1] = nn.ReLU(inplace=True)
    sparsify(model, S, 0.5)
    twin, mesh = copy.deepcopy(model), distributed.device_mesh.init_device_mesh("cpu", (1,))
    for module in (model[0], model):
        fully_shard(module, mesh=mesh)
    for module in (model, twin):
        module(x).sin().sum().backward()
    assert_close(model[0].weight.grad.full_tensor(), twin[0].weight.grad)


def test_weights_are_tied_by_their_memory():
    model = nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 32), nn.Linear(32, 32))
    model[1].weight = nn.Parameter(torch.from_dlpack(model[0].weight.detach()))
    with pytest.warns(UserWarning, match=r"0 \(its weight is tied\), 1 \(its weight is tied\)"):
        sparsify(model, S, 0.5, include="*")
    assert [type(layer) for layer in model] == [nn.Linear, nn.Linear, BlockSparseLinear]


def test_fsdp2_on_two_ranks(tmp_path):
    command = [sys.executable, __file__, str(tmp_path / "store")]
    ranks = [subprocess.Popen([*command, str(rank)]) for rank in range(2)]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


def run_as_a_rank(store, rank):
    from torch.distributed.checkpoint import state_dict as checkpoints
    from torch.distributed.fsdp import fully_shard

    distributed.init_process_group("gloo", f"file://{store}", timedelta(minutes=2), 2, rank)
    mesh = distributed.device_mesh.init_device_mesh("cpu", (2,))
    torch.manual_seed(0)
    model, other = mlp("cpu"), mlp("cpu")
    for module in (model, other):
        sparsify(module, S, 0.4)  # 5 and 3 blocks, which two ranks cannot share evenly.
    twin = copy.deepcopy(model)
    for module in (model[0], model, other):
        fully_shard(module, mesh=mesh)
        module.set_force_sum_reduction_for_comms(True)  # In PyTorch 2.8, gloo's average is a sum.
    optimizers = [torch.optim.SGD(m.parameters(), 0.1, momentum=0.9) for m in (model, twin)]
    for x in torch.randn(3, 2, 4, 40):
        model(x[rank]).sin().mean().backward()
        twin(x).sin().mean().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()

    whole = checkpoints.StateDictOptions(full_state_dict=True)
    state, restored = checkpoints.get_model_state_dict(model, options=whole), mlp("cpu")
    load_sparse(restored, state)
    assert other[0].layout != model[0].layout
    load_sparse(other, model.state_dict())
    for module in (model, restored, other):
        assert_close(module(x), twin(x))

    for layer in (model[0], model[2]):  # The first is sharded now, and the second gathered.
        with pytest.raises(ValueError, match="is sharded"):
            layer.prune(0.1)
    sparsify(restored, S, 0.1)
    with pytest.raises(ValueError, match="is sharded"):
        model.load_state_dict(restored.state_dict())
    with pytest.raises(TypeError, match="wrap that anew"):
        sparsify(nn.parallel.DistributedDataParallel(twin), S, 0.1)

    torch.manual_seed(rank)
    apart, uneven = mlp("cpu"), mlp("cpu")
    sparsify(apart, S, 0.4)
    sparsify(uneven, S, (0.4, 0.7)[rank])
    with pytest.raises(RuntimeError, match="the ranks have different numbers of blocks"):
        fully_shard(uneven, mesh=mesh)
    patterns = {name: buffer.clone() for name, buffer in apart.named_buffers()}
    fully_shard(apart, mesh=mesh)
    with pytest.raises(RuntimeError, match="the ranks have different patterns"):
        apart(x)
    other.load_state_dict(patterns if rank else {}, strict=False)
    with pytest.raises(RuntimeError, match="the ranks have different patterns"):
        other(x)
    if rank:  # Alone, so it must start no collective.
        model[0].pattern.copy_(patterns["0.pattern"])
    with pytest.raises(RuntimeError, match="load_state_dict on all") if rank else nullcontext():
        model[0].unshard()
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    run_as_a_rank(sys.argv[1], int(sys.argv[2]))
    os._exit(0)  # PyTorch's caches keep gloo's threads, which may abort a finalising interpreter.
