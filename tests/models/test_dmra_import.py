import pathlib

import pytest
import torch

from benchmarks.literal_dmra import LiteralDMRA
from fastsod.models import load_model

FILES = {"rgb": "", "depth": "depth_", "fusion": "clstm_"}


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """A network in which every tensor matters, and its files in the format of PyTorch 0.4."""
    torch.manual_seed(0)
    folder, literal = tmp_path_factory.mktemp("dmra"), LiteralDMRA()
    for name, tensor in literal.state_dict().items():
        if tensor.ndim == 4:
            torch.nn.init.kaiming_normal_(tensor)
        elif tensor.ndim == 1:
            tensor.uniform_(*((-0.1, 0.1) if name.endswith(("bias", "mean")) else (0.6, 1)))
    for (part, prefix), count in zip(FILES.items(), (96, 100, 185), strict=True):
        state = literal.get_submodule(part).state_dict()
        state = {name: tensor for name, tensor in state.items() if tensor.ndim}
        assert len(state) == count
        path = folder / f"{prefix}snapshot_iter_1000000.pth"
        torch.save(state, path, _use_new_zipfile_serialization=False)
    return folder, literal.double()


@pytest.mark.parametrize("options", [["--running-statistics", "--align-corners"], []], ids=str)
def test_the_imported_network_is_the_released_one(command, release, tmp_path, options):
    folder, literal = release
    command("import-dmra", folder, *options, "--out", tmp_path / "dmra.safetensors")
    literal.train(not options)  # The release predicts in training mode, an image at a time.
    literal.align_corners = bool(options)
    image, depth = torch.rand(2, 4, 32, 48, dtype=torch.float64).split([3, 1], dim=1)
    with torch.no_grad():
        (logits,) = load_model(tmp_path / "dmra.safetensors").double()(image, depth).saliency
        expected = torch.cat([literal(image[[row]], depth[[row]])[0][0] for row in range(2)])
    assert expected.std() > 0.01
    torch.testing.assert_close(logits, expected)


def test_a_missing_file_is_named(command, release, tmp_path):
    files = sorted(release[0].iterdir())[1:]
    command("import-dmra", *files, "--out", tmp_path / "a", fails="clstm weights are not in")


@pytest.mark.parametrize("is_zip", [True, False])
def test_code_in_a_pickle_is_never_run(command, tmp_path, is_zip):
    class Payload:
        def __reduce__(self):
            return pathlib.Path.touch, (tmp_path / "ran",)

    torch.save(
        {"conv1_1.weight": Payload()}, tmp_path / "a.pth", _use_new_zipfile_serialization=is_zip
    )
    command("import-dmra", tmp_path, "--out", tmp_path / "out", fails="holds more than tensors")
    assert not (tmp_path / "ran").exists()
