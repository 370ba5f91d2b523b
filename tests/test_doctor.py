"""`gpumixgb doctor`."""

import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from gpumixgb import doctor
from gpumixgb.cli import app
from gpumixgb.device import choose, gpu_problem


@pytest.fixture
def remedy(monkeypatch):
    """What the doctor advises on a machine with this driver and these distributions, but no working GPU."""

    def remedy(cuda, *present):
        monkeypatch.setattr(doctor, "gpu_problem", lambda _: "CuPy is not installed")
        monkeypatch.setattr(doctor, "driver_cuda", lambda: cuda)
        monkeypatch.setattr(doctor, "installed", lambda *names: {n: "1" for n in names if n in present})
        return "\n".join(doctor.diagnose().remedies)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return remedy


def test_names_the_device_that_a_run_takes():
    result = CliRunner().invoke(app, ["doctor"], catch_exceptions=False)
    assert result.exit_code == 0
    assert f"Device: {choose('auto').name}\nReason: {gpu_problem(0) or 'CuPy computes'}" in result.stdout


@pytest.mark.real_gpu
def test_finds_the_driver():
    assert doctor.driver_cuda() >= (12, 0)


NEWEST = "cuda13" if sys.version_info >= (3, 12) else "cuda12"


@pytest.mark.parametrize(("cuda", "extra"), [((12, 8), "cuda12"), ((13, 0), NEWEST), (None, NEWEST)])
def test_the_install_command_follows_the_driver_and_names_the_checkout(remedy, cuda, extra):
    advice = remedy(cuda)
    assert f"{Path(__file__).resolve().parents[1]}[{extra}]" in advice
    assert ("install driver" in advice) == (cuda is None)
    assert "uninstall" not in advice


def test_clashing_distributions_are_removed_first(remedy):
    _, remove, _ = remedy((12, 4), "cupy-cuda13x", "xgboost-cpu").splitlines()
    assert "uninstall" in remove
    assert remove.endswith(" cupy-cuda13x xgboost xgboost-cpu")


def test_a_hidden_gpu_is_pointed_out(remedy, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "unset CUDA_VISIBLE_DEVICES" in remedy((13, 0))
