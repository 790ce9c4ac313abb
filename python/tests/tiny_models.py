"""Small random models of transformers, each beside its eager twin."""

import copy

import torch
import transformers

import blksp.transformers  # noqa: F401
from support import assert_close

SIZES = {
    "vocab_size": 64,
    "hidden_size": 64,
    "intermediate_size": 32,
    "moe_intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": None,
}


def twins(device, kind, auto=transformers.AutoModelForCausalLM, ours="attn", **settings):
    """The first has blksp as its `ours` implementation, and is otherwise eager too."""
    defaults = transformers.AutoConfig.for_model(kind)
    sizes = {name: size for name, size in SIZES.items() if hasattr(defaults, name)}
    config = transformers.AutoConfig.for_model(kind, **sizes | settings)
    eager = {"attn_implementation": "eager", "experts_implementation": "eager"}
    model, twin = (
        auto.from_config(copy.deepcopy(config), **eager | chosen).to(device).eval()
        for chosen in ({f"{ours}_implementation": "blksp"}, {})
    )
    model.load_state_dict(twin.state_dict())
    return model, twin


def batch(device, padding="none", tokens=21):
    ids = torch.randint(3, 64, (3, tokens), device=device)
    mask = torch.ones_like(ids)
    if padding == "left":
        mask[0, :5] = mask[2, :17] = 0
    elif padding == "right":
        mask[0, -4:] = mask[1, :2] = mask[2, -1:] = 0
    elif padding == "packed":
        lengths = [(tokens,), (3, 11, tokens - 14), (tokens - 1, 1)]
        places = [torch.cat([torch.arange(n) for n in row]) for row in lengths]
        return {"input_ids": ids, "position_ids": torch.stack(places).to(device)}
    return {"input_ids": ids, "attention_mask": mask}


def assert_trains_alike(model, twin, inputs, twin_inputs=None):
    """Compares the logits of the tokens that are no padding, and every gradient."""
    valid = inputs.get("attention_mask", torch.ones_like(inputs["input_ids"])).bool()
    found = model(**inputs, use_cache=False).logits[valid]
    wanted = twin(**twin_inputs or inputs, use_cache=False).logits[valid]
    assert_close(found, wanted)
    grad = torch.randn_like(found)
    pairs = [
        torch.autograd.grad(y, list(net.parameters()), grad, materialize_grads=True)
        for y, net in ((found, model), (wanted, twin))
    ]
    for gradients in zip(*pairs, strict=True):
        assert_close(*gradients, 1e-4)


def generate(model, inputs, cache="dynamic", steps=4):
    """The tokens and each step's logits."""
    settings = {"return_dict_in_generate": True, "output_logits": True, "disable_compile": True}
    result = model.generate(**inputs, max_new_tokens=steps, cache_implementation=cache, **settings)
    return result.sequences, torch.stack(result.logits, 1)
