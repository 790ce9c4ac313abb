import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TRANSFORMER = ROOT / "python/examples/train_transformer.py"


def run_script(path, monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", [path.name, *arguments])
    runpy.run_path(str(path), run_name="__main__")
    return capsys.readouterr().out.splitlines()


def assert_losses_agree_and_fall(lines):
    (_, first, _), (step, sparse, dense) = (map(float, lines[row].split()) for row in (1, -1))
    assert step == 11
    assert sparse == pytest.approx(dense, rel=1e-3)
    assert sparse < first / 2


def test_the_transformer_follows_its_dense_twin(device, monkeypatch, capsys):
    lines = run_script(TRANSFORMER, monkeypatch, capsys, f"--device={device.type}", "--steps=12")
    assert_losses_agree_and_fall(lines)


@pytest.mark.parametrize("script", [TRANSFORMER, TRANSFORMER.with_name("train_experts.py")])
def test_training_on_two_ranks(device, script):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [*launcher, script, f"--device={device.type}", "--steps=12"]
    result = subprocess.run(command, text=True, capture_output=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert_losses_agree_and_fall(result.stdout[result.stdout.index("step ") :].splitlines())


@pytest.mark.usefixtures("_full_run")
def test_flex_attention_follows_pytorchs(device, monkeypatch, capsys):
    lines = run_script(ROOT / "python/examples/flex_attention.py", monkeypatch, capsys, device.type)
    assert float(lines[-1].split()[-1]) < 1e-4


@pytest.fixture
def small_model(tmp_path):
    """The arguments that name its folder and a text."""
    transformers = pytest.importorskip("transformers")
    sizes = {"n_embd": 32, "n_layer": 1, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
    config = transformers.GPT2Config(vocab_size=16, **sizes)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)
    letters = {letter: number for number, letter in enumerate("abcdefg")}
    transformers.GPT2Tokenizer(vocab=letters, merges=[]).save_pretrained(tmp_path)
    (tmp_path / "text").write_text("abcdefg" * 40)
    return [f"--model={tmp_path}", f"--text={tmp_path}/text"]


def test_generating_with_each_sparse_setting(device, small_model, monkeypatch, capsys):
    script = ROOT / "python/examples/generate_sparse.py"
    arguments = [*small_model, f"--device={device.type}", "--block-size=16", "--new-tokens=2"]
    for tokens, distinct in ((40, 1), (100, 4)):  # The first prompt fits the window.
        sizes = "--window=48", f"--tokens={tokens}"
        lines = run_script(script, monkeypatch, capsys, *arguments, *sizes)
        losses = [re.search(r"loss (\d\.\d+)", line)[1] for line in lines]
        assert (len(losses), len(set(losses))) == (4, distinct)


def test_a_model_is_pruned_and_reloaded(device, small_model, tmp_path, monkeypatch, capsys):
    arguments = [*small_model, f"--output={tmp_path}/pruned"]
    arguments += [f"--device={device.type}", "--block-size=16", "--learning-rate=0.01"]
    arguments += ["--steps=6", "--batch=2", "--tokens=8"]
    script = ROOT / "python/examples/prune_pretrained.py"
    rows = [line.split() for line in run_script(script, monkeypatch, capsys, *arguments)]
    counts = [int(row[-4].replace(",", "")) for row in rows]
    _, first, _, tuned, reloaded = (float(row[-1]) for row in rows)
    assert counts[0] - counts[-1] == 32 * 128  # Half of two matrices.
    assert reloaded == tuned < first / 2


@pytest.mark.filterwarnings("ignore:Sparse (BSR|invariant)")
@pytest.mark.parametrize("page", ["python.md", "experts.md"])
def test_the_manuals_code_runs(device, page):
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert snippets
    exec("\n".join(snippets).replace('"cuda"', repr(device.type)), {})
