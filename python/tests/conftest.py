import gc

import pytest
import torch
from torch import distributed

import blksp as bs
from blksp._runtime import comparison


def pytest_addoption(parser):
    parser.addoption("--device", help="the one PyTorch device to test; by default cpu and cuda")
    parser.addoption("--full", action="store_true", help="also the tests that compile many kernels")


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        chosen = metafunc.config.getoption("--device")
        present = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
        metafunc.parametrize("device", [chosen] if chosen else present, indirect=True)


@pytest.fixture
def device(request):
    return torch.empty(0, device=request.param).device


@pytest.fixture
def _full_run(request, device):
    """For a test whose kernels take minutes to compile on a CPU."""
    if device.type == "cpu" and not request.config.getoption("--full"):
        pytest.skip("needs --full or a GPU")


@pytest.fixture
def _one_rank():
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    yield
    gc.collect()
    distributed.destroy_process_group()


@pytest.fixture
def waits(monkeypatch):
    """The number of tensors in each comparison that is waited for. The CPU counts as a GPU."""
    sizes = []

    class Counted(comparison.Comparison):
        def __init__(self, pairs):
            super().__init__(pairs)
            self.size = len(pairs)

        def wait(self):
            sizes.append(self.size)
            return super().wait()

    monkeypatch.setattr(comparison, "Comparison", Counted)
    monkeypatch.setattr(comparison, "is_on_gpu", lambda tensor: not tensor.is_meta)
    return sizes


@pytest.fixture(autouse=True)
def _same_start_for_each_test():
    torch.manual_seed(0)
    yield
    bs.utils.enable_validation()
    bs.utils.enable_contiguous()
