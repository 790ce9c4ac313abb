"""Prunes a pretrained language model, fine-tunes it, saves it and loads it again.

    pip install transformers
    python prune_pretrained.py --text book.txt

It prunes twice, with one optimizer throughout. The loss is that of the text's last tenth, which is
not trained on. Without --text, the text is Python's own reference manual.
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import torch
from safetensors.torch import load_file, save_model
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import blksp as bs


@torch.no_grad()
def report(label: str, model: nn.Module, batch: Tensor) -> float:
    loss = model.eval()(batch, labels=batch).loss.item()
    weights = sum(parameter.numel() for parameter in model.parameters())
    print(f"{label:<22} {weights:>11,} parameters, loss {loss:.4f}", flush=True)
    return loss


def sample(tokens: Tensor, batch: int, length: int) -> Tensor:
    if len(tokens) < length:
        raise SystemExit(f"the text is too short: a tenth of it must have {length} tokens")
    windows = tokens.unfold(0, length, 1)
    return windows[torch.randint(len(windows), (batch,))]


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a hub name or a folder")
    parser.add_argument("--text", type=Path)
    parser.add_argument("--output", default="pruned.safetensors")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--include", default="*.mlp.*", help="the names of the layers to prune")
    parser.add_argument("--block-size", type=int, default=32)
    parser.add_argument("--density", type=float, default=0.5)
    parser.add_argument("--steps", type=int, default=100, help="after each of the two prunings")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    return parser.parse_args()


def main() -> None:
    options = read_options()
    torch.manual_seed(0)
    text = options.text.read_text("utf-8") if options.text else "\n".join(topics.values())
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    tokens = torch.tensor(tokenizer(text, verbose=False).input_ids, device=options.device)
    training, rest = tokens.tensor_split([len(tokens) * 9 // 10])
    held_out = sample(rest, 4 * options.batch, options.tokens)

    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    report("dense", model.to(options.device), held_out)
    optimizer = torch.optim.AdamW(model.parameters(), options.learning_rate)
    for density in (options.density**0.5, options.density):
        bs.nn.sparsify(model, options.block_size, density, options.include, optimizer=optimizer)
        report(f"pruned to {density:.2f}", model, held_out)
        model.train()
        for _ in range(options.steps):
            batch = sample(training, options.batch, options.tokens)
            model(batch, labels=batch).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    tuned = report("fine-tuned", model, held_out)

    save_model(model, options.output)
    config = AutoConfig.from_pretrained(options.model)
    restored = AutoModelForCausalLM.from_config(config, dtype=torch.float32).to(options.device)
    bs.nn.load_sparse(restored, load_file(options.output))
    if abs(report("reloaded", restored, held_out) - tuned) > 1e-4:
        raise SystemExit("the reloaded model has another loss")


if __name__ == "__main__":
    main()
