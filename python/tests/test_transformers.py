"""attn_implementation="blksp" against eager models."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import blksp as bs
from support import assert_close, assert_equal, assert_matches, selected_pairs

transformers = pytest.importorskip("transformers")

from blksp.transformers import _attention, sparsify_attention  # noqa: E402
from tiny_models import assert_trains_alike, batch, generate, twins  # noqa: E402

DECODERS = {
    "llama": {},
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
    "gemma2": {"sliding_window": 7, "attn_logit_softcapping": 0.5},
    "gpt_oss": {"sliding_window": 23},  # With sinks. The cache fills while it generates.
    "llama4_text": {"attention_chunk_size": 8, "intermediate_size_mlp": 32},
    "minimax_m3_vl_text": {
        "layer_types": ["full_attention", "indexed_attention"],
        "mlp_layer_types": ["dense", "dense"],
        "dense_intermediate_size": 32,
        "index_block_size": 4,
        "index_topk_blocks": 3,
        "index_n_heads": 1,
        "index_head_dim": 32,
    },
}


@pytest.fixture
def calls(monkeypatch):
    """The options of each call of attention."""
    made = []

    def record(*tensors, **options):
        made.append(options)
        return bs.attention(*tensors, **options)

    monkeypatch.setattr(_attention, "attention", record)
    return made


@pytest.mark.parametrize("padding", ["none", "left", "right", "packed"])
@pytest.mark.parametrize("kind", DECODERS)
def test_training(device, calls, kind, padding):
    assert_trains_alike(*twins(device, kind, **DECODERS[kind]), batch(device, padding))
    assert len(calls) == 2
    if kind not in ("llama4_text", "minimax_m3_vl_text"):
        for options in calls:  # Only padding on the right needs a mask, of one row.
            mask = options["mask"]
            assert mask.shape == (3, 1, 1, 21) if padding == "right" else mask is None


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("padding", ["none", "left", "right"])
@pytest.mark.parametrize("kind", DECODERS)
def test_generation(device, calls, kind, padding, cache):
    inputs = batch(device, padding)
    found, wanted = (generate(x, inputs, cache) for x in twins(device, kind, **DECODERS[kind]))
    assert_equal(found[0], wanted[0])
    assert_close(found[1], wanted[1])
    assert len(calls) == 8


@pytest.mark.parametrize("kind", ["bert", "modernbert"])
def test_encoders(device, calls, kind):
    settings = {"local_attention": 8} if kind == "modernbert" else {}
    models = twins(device, kind, transformers.AutoModelForMaskedLM, **settings)
    assert_trains_alike(*models, batch(device, "right"))
    assert [options["window"] for options in calls] == [0, 5 if settings else 0]


def test_cross_attention_and_a_position_bias(device, calls):
    settings = {"d_ff": 32, "num_decoder_layers": 1, "decoder_start_token_id": 0}
    models = twins(device, "t5", transformers.AutoModelForSeq2SeqLM, **settings)
    inputs = batch(device, "right")
    assert_trains_alike(*models, inputs | {"decoder_input_ids": inputs["input_ids"].flip(1)})
    assert_close(*(generate(model, inputs)[1] for model in models))
    assert calls


def test_masks_of_the_callers_own(device):
    model, twin = twins(device, "llama")
    ids = batch(device)["input_ids"]
    visible = (torch.rand(3, 1, 21, 21, device=device) < 0.5) | torch.eye(21, device=device).bool()
    wanted = twin(ids, attention_mask=additive(visible)).logits
    for mask in (visible, additive(visible)):
        assert_close(model(ids, attention_mask=mask).logits, wanted)
    sparsify_attention(model, window=4)
    with pytest.raises(NotImplementedError, match="custom attention mask"):
        model(ids, attention_mask=visible)


def test_a_sink_for_each_query(device):
    def ours(q, sinks):
        return _attention.forward(torch.nn.Module(), q, q, q, sinks=sinks)[0]

    def reference(q, sinks):
        weights = torch.cat([q @ q.mT / 32**0.5, sinks], -1).softmax(-1)
        return (weights[..., :-1] @ q).transpose(1, 2)

    q, sinks = torch.randn(3, 2, 21, 32, device=device), torch.randn(3, 2, 21, 1, device=device)
    assert_matches(ours, reference, q, sinks + 5)


def test_documents_from_a_collator(device):
    model, twin = twins(device, "llama")
    inputs = {name: x[1:2] for name, x in batch(device, "packed").items()}
    starts = torch.tensor([0, 3, 14, 21], dtype=torch.int32, device=device)
    found = model(**inputs, cu_seq_lens_q=starts, cu_seq_lens_k=starts, use_cache=True)
    assert_close(found.logits, twin(**inputs, use_cache=False).logits)


@pytest.mark.parametrize("padding", ["none", "left", "right", "packed"])
@pytest.mark.parametrize(
    "kind", ["causal", "sliding_window_causal", "bidirectional_sliding_window"]
)
def test_a_model_that_computes_with_its_mask_gets_the_eager_one(device, kind, padding):
    create, inputs = (
        getattr(transformers.masking_utils, f"create_{kind}_mask"),
        batch(device, padding),
    )
    masks = []
    for name in ("blksp", "eager"):
        config = transformers.MistralConfig(sliding_window=5, attn_implementation=name)
        masks.append(
            create(
                *(config, torch.empty(3, 21, 0, device=device), inputs.get("attention_mask")),
                cache=None,
                position_ids=inputs.get("position_ids"),
            )
        )
    for use in (
        lambda x: x[:, :, 2:],
        lambda x: x == 0,
        lambda x: torch.cat([x, x]),
        lambda x: x.mT,
    ):
        assert_equal(*map(use, masks))


def additive(visible):
    return torch.where(visible, 0, torch.finfo(torch.float32).min)


def window_with_sinks(valid, window, sinks):
    place = torch.arange(valid.shape[1], device=valid.device)
    distance, is_sink = place[:, None] - place, valid.cumsum(1) <= sinks
    visible = (distance >= 0) & ((distance < window) | is_sink[:, None]) & valid.bool()[:, None]
    return additive(visible[:, None])


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_a_window_has_its_sinks_on_the_first_tokens_after_the_padding(device, tmp_path, cache):
    model, twin = twins(device, "llama")
    model.set_attn_implementation("sdpa")
    sparsify_attention(model, window=6, sink_tokens=2)
    inputs = batch(device, "left")
    valid = inputs["attention_mask"]
    assert_trains_alike(
        model, twin, inputs, inputs | {"attention_mask": window_with_sinks(valid, 6, 2)}
    )

    model.save_pretrained(tmp_path)
    loaded = type(model).from_pretrained(tmp_path, attn_implementation="blksp").to(device)
    ids, logits = generate(loaded, inputs, cache)
    valid = torch.nn.functional.pad(valid, (0, 4), value=1)
    wanted = twin(ids, window_with_sinks(valid, 6, 2), (valid.cumsum(1) - 1).clamp_min(0)).logits
    assert_close(logits, wanted[:, 20:24])

    sparsify_attention(model)
    assert_trains_alike(model, twin, inputs)


def test_top_blocks(device, calls):
    model, twin = twins(device, "llama", num_hidden_layers=1)
    sparsify_attention(model, top=4, block_size=16, sink_tokens=1)
    inputs = batch(device, "left", 100)
    model(**inputs)
    chosen = calls[0]["layout"]
    assert chosen.indices[:, 0, -1, 0].tolist() == [0, 0, 1]  # The sinks.
    assert chosen.indices[:, 0, -1, 2:].tolist() == [[5, 6]] * 3
    visible = (
        selected_pairs(chosen, 100, 100).tril() & inputs["attention_mask"].bool()[:, None, None]
    )
    assert_trains_alike(model, twin, inputs, inputs | {"attention_mask": additive(visible)})
    assert_close(*(generate(model, inputs, cache)[1] for cache in ("dynamic", "static")))
    with pytest.raises(NotImplementedError, match="packed"):
        model(**batch(device, "packed"), use_cache=False)


def test_layers_with_a_window_of_their_own_keep_it(device, calls):
    model, _ = twins(device, "gemma2", **DECODERS["gemma2"])
    sparsify_attention(model, window=3)
    model(**batch(device))
    assert [(x["window"], x.get("sink_tokens")) for x in calls] == [(7, None), (3, 4)]


def test_what_cannot_be_honoured_is_refused(device):
    model, _ = twins(device, "llama")
    with pytest.raises(NotImplementedError, match="output_attentions"):
        model(**batch(device), output_attentions=True)
    with pytest.raises(ValueError, match="only one"):
        sparsify_attention(model, window=8, top=4)
    with pytest.raises(ValueError, match="top is 2"):
        sparsify_attention(model, top=2)
    for kind in ("mistral", "bloom"):
        with pytest.raises(ValueError, match="none to make sparse"):
            sparsify_attention(twins(device, kind)[0], window=8)
    _, model = twins(device, "minimax_m3_vl_text", **DECODERS["minimax_m3_vl_text"])
    model.set_attn_implementation("blksp")
    with pytest.raises(NotImplementedError, match="must be built with"):
        model(**batch(device))


@pytest.mark.parametrize(("kind", "paddings"), [("llama", "right left"), ("mistral", "packed")])
def test_a_compiled_model(device, kind, paddings):
    torch.compiler.reset()
    model, twin = twins(device, kind, num_hidden_layers=1, sliding_window=7)
    graphs = []
    model.compile(backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=kind == "llama")
    for padding in paddings.split():
        assert_trains_alike(model, twin, batch(device, padding))
    assert sum("blksp.attention" in graph.code for graph in graphs) == 1


def test_decoding_on_a_static_cache_compiles_once(device):
    torch.compiler.reset()
    model, twin = twins(device, "llama", num_hidden_layers=1)
    counter, inputs = CompileCounterWithBackend("eager"), batch(device, "left")
    model.compile(backend=counter, fullgraph=True)
    assert_close(*(generate(x, inputs, "static")[1] for x in (model, twin)))
    assert counter.frame_count == 2  # The prefill is the other.
