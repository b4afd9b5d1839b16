import pytest
import torch


@pytest.fixture(autouse=True)
def nan_filled_outputs():
    """In deterministic mode torch fills new tensors with NaN, so an unwritten element shows."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture(params=[1, 3, 8])
def threads(request):
    """Thread counts that cut the work differently, whatever this machine has."""
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)
