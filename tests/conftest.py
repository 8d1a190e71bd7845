import os

os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HF_HUB_OFFLINE": "1"}
os.environ["OMP_NUM_THREADS"] = "1"  # so that what the small run learns doesn't depend on the number of cores
os.environ["TRITON_INTERPRET"] = "1"  # runs GPU kernels with NumPy
os.environ.pop("ZENDO_API_KEY", None)

import pytest
from support import SMALL_RECIPE, cli


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker takes every test of the small run, so that it is trained once."""
    for item in items:
        if "trained" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("trained"))


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A small real run: SFT, then GRPO on the win."""
    out = tmp_path_factory.mktemp("small")
    cli("pipeline", "--config", SMALL_RECIPE, "--out", out)
    return out


@pytest.fixture(scope="session")
def random_models(tmp_path_factory):
    """A random model of each architecture; Qwen's have their real chat templates."""
    from support import SHAPES

    from zendo_rl.models.tiny import save_tiny

    root = tmp_path_factory.mktemp("random")
    for name, shape in SHAPES.items():
        save_tiny(root / name, **shape)
    return root
