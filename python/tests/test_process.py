"""The package as a guest: threads, forks, imports and memory."""

import os
import subprocess
import sys
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import blksp as bs
from blksp._runtime.library import lib
from support import S, assert_close, blocks, expand, random_layout

FRESH_PROCESS = """
import os, sys, torch
def settings():
    return torch.get_rng_state().tolist(), dict(os.environ), torch.cuda.is_initialized()
before = settings()
import blksp as bs
assert settings() == before and "torch._dynamo" not in sys.modules
bs.layouting.build_causal_self_attention_layout([40], 16)
bs.layouting.build_sparsity_layout(torch.ones(1, 16, 16), 16)
"""


def test_importing_changes_nothing_and_a_missing_device_is_named():
    environment = os.environ | {"BLKSP_DEVICE": "opencl:99"}
    command = [sys.executable, "-c", FRESH_PROCESS]
    result = subprocess.run(command, env=environment, text=True, capture_output=True)
    last_line = result.stderr.splitlines()[-1]
    assert last_line.startswith("RuntimeError"), result.stderr
    assert "opencl:99" in last_line


def test_a_library_of_another_release_is_refused(tmp_path):
    source, library = tmp_path / "old.c", tmp_path / "libblksp.so"
    source.write_text('const char *blksp_version(void) { return "0.1.0"; }')
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
    environment = os.environ | {"BLKSP_LIBRARY": str(library)}
    command = [sys.executable, "-c", "import blksp"]
    result = subprocess.run(command, env=environment, text=True, capture_output=True)
    assert f"ImportError: {library} is of release 0.1.0" in result.stderr


def test_a_notice_that_arises_after_the_first_call_is_a_warning_once(device, monkeypatch):
    layout = random_layout(device, 2, 3, 4)
    x = blocks(layout)
    bs.ops.to_dense(x, layout, S)
    monkeypatch.setattr(lib, "context_notice", lambda context: b"a tier failed its self-test")
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        for _ in range(2):
            bs.ops.to_dense(x, layout, S)
    assert [str(warning.message) for warning in seen] == ["blksp: a tier failed its self-test"]


def test_threads_share_a_device(device):
    def work(_):
        for _ in range(20):
            layout = random_layout(device, 2, 3, 4)
            x = blocks(layout)
            y, transposed = bs.ops.transpose(x, layout, S)
            assert_close(bs.ops.to_dense(y, transposed, S), expand(x, layout).mT)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_builds_layouts_but_does_not_hang_in_a_driver(device):
    layout = random_layout(device, 2, 3, 4)
    bs.ops.to_dense(blocks(layout), layout, S)
    child = os.fork()
    if child == 0:
        status = 1
        try:
            causal = bs.layouting.build_causal_self_attention_layout([20], S)
            with pytest.raises(RuntimeError, match="spawn"):
                bs.ops.to_dense(torch.zeros(3, S, S), causal, S)
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def test_the_backward_lets_go_of_what_was_saved_and_sees_edits(device):
    layout = random_layout(device, 2, 3, 3)
    leaf = blocks(layout).requires_grad_()
    x = leaf * 2
    watcher = weakref.ref(x)
    y = bs.ops.softmax(bs.ops.matmul(x, layout, x, layout, layout, S), layout, S)
    del x
    y.sum().backward()
    assert watcher() is None

    y = bs.ops.softmax(leaf, layout, S).mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()
