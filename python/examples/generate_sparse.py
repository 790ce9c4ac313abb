"""Generates from a pretrained language model with dense and with sparse attention.

    pip install transformers
    python generate_sparse.py --text book.txt

Each setting gets a batch of two prompts from the text's start, the shorter padded on the left. It
prints the loss on the prompts, and what follows the longer. Without --text, the text is from
Python's own reference manual.
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from blksp.transformers import sparsify_attention


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="a name or a folder")
    parser.add_argument("--text", type=Path)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--tokens", type=int, default=768, help="of the longer prompt")
    parser.add_argument("--new-tokens", type=int, default=24)
    parser.add_argument("--window", type=int, default=192, help="the keys that a query may see")
    parser.add_argument("--block-size", type=int, default=32, help="of the top blocks")
    return parser.parse_args()


@torch.no_grad()
def main() -> None:
    options = read_options()
    text = options.text.read_text("utf-8") if options.text else topics["compound"]
    tokenizer = AutoTokenizer.from_pretrained(options.model, padding_side="left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    tokens = tokenizer(text, verbose=False).input_ids[: options.tokens]
    prompts = {"input_ids": [tokens, tokens[: len(tokens) * 3 // 4]]}
    batch = tokenizer.pad(prompts, return_tensors="pt").to(options.device)
    positions = (batch.attention_mask.cumsum(1) - 1).clamp_min(0)
    labels = batch.input_ids.masked_fill(positions == 0, -100)  # Nothing predicts a first token.

    model = AutoModelForCausalLM.from_pretrained(
        options.model, attn_implementation="blksp", dtype=torch.float32
    ).to(options.device)
    settings = {
        "dense": {},
        "window": {"window": options.window, "sink_tokens": 0},
        "window and sinks": {"window": options.window, "sink_tokens": 4},
        "top blocks": {"top": options.window // options.block_size},
    }
    for label, setting in settings.items():
        sparsify_attention(model, block_size=options.block_size, **setting)
        loss = model(**batch, position_ids=positions, labels=labels).loss.item()
        output = model.generate(
            **batch,
            max_new_tokens=options.new_tokens,
            do_sample=False,
            pad_token_id=tokenizer.pad_token_id,
        )
        print(f"{label:<17} loss {loss:.4f}  {tokenizer.decode(output[0, len(tokens) :])!r}")


if __name__ == "__main__":
    main()
