"""Diagnosing whether a run can use the GPU, and which commands would let it."""

import ctypes
import json
import os
import platform
import shlex
import sys
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from gpumixgb.device import gpu_problem
from gpumixgb.version import __version__

_XGBOOST_VARIANTS = ("xgboost-cpu", "xgboost-cu12", "xgboost-cu13")
_RAPIDS = ("cudf", "libcudf", "pylibcudf", "cuml", "libcuml", "rmm", "librmm")


@dataclass(frozen=True)
class Diagnosis:
    """The device that works and why. `remedies` are sentences and shell commands, to follow in order."""

    device: str
    reason: str
    versions: dict[str, str]
    remedies: list[str]


def diagnose() -> Diagnosis:
    """Try the GPU as `device="auto"` does."""
    problem, cuda = gpu_problem(0), driver_cuda()
    # Python 3.11 has no XGBoost for CUDA 13, so it takes the CUDA 12 libraries on any driver.
    extra = "cuda12" if (cuda and cuda[0] == 12) or sys.version_info < (3, 12) else "cuda13"
    packages = ("numpy", "pandas", "pyarrow", "xgboost", *_XGBOOST_VARIANTS, "cupy")
    cuda_packages = (name for major in (12, 13) for name in (f"cupy-cuda{major}x", f"cudf-cu{major}"))
    versions = {
        "gpumixgb": __version__,
        "Python": platform.python_version(),
        "NVIDIA driver": "for CUDA {}.{}".format(*cuda) if cuda else "none",
        **installed(*packages, *cuda_packages),
    }
    if problem is None:
        optional = ["For cuDF tables, and to read Parquet on the GPU:", *_install(extra)]
        reason = "CuPy computes and XGBoost trains on it"
        return Diagnosis("cuda:0", reason, versions, [] if find_spec("cudf") else optional)
    if not cuda or cuda[0] < 12:
        remedies = [
            "On Linux with an NVIDIA GPU, install driver 580 or later (in Docker, add --gpus all). Then:",
            *_install(extra),
        ]
    elif os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        remedies = ["CUDA_VISIBLE_DEVICES hides every GPU:", "  unset CUDA_VISIBLE_DEVICES"]
    else:
        remedies = ["Install the libraries that match the driver:", *_install(extra)]
    return Diagnosis("cpu", problem, versions, remedies)


def driver_cuda() -> tuple[int, int] | None:
    """Return the newest CUDA version that the driver runs, or None without a driver."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    return (version.value // 1000, version.value % 1000 // 10) if version.value else None


def installed(*names: str) -> dict[str, str]:
    """Return the version of each of these distributions that is installed."""
    return {name: found.version for name in names for found in metadata.distributions(name=name)}


def _install(extra: str) -> list[str]:
    """List the commands that install an extra, after removing the distributions that would clash with it."""
    other = 13 if extra == "cuda12" else 12
    clashing = list(installed("cupy", f"cupy-cuda{other}x", *(f"{name}-cu{other}" for name in _RAPIDS)))
    if variants := installed(*_XGBOOST_VARIANTS):
        clashing += ["xgboost", *variants]
    python = shlex.quote(sys.executable)
    if find_spec("pip"):
        remove, add = f"{python} -m pip uninstall -y", f"{python} -m pip install"
    else:
        remove, add = f"uv pip uninstall --python {python}", f"uv pip install --python {python}"
    return [*([f"  {remove} {' '.join(clashing)}"] if clashing else []), f"  {add} {_requirement(extra)}"]


def _requirement(extra: str) -> str:
    """Name this project and an extra by the path or URL it came from, since no package index has it."""
    checkout = Path(__file__).resolve().parent.parent
    if (checkout / "pyproject.toml").is_file():
        return shlex.quote(f"{checkout}[{extra}]")
    for distribution in metadata.distributions(name="gpumixgb"):
        if origin := json.loads(distribution.read_text("direct_url.json") or "{}"):
            vcs = origin.get("vcs_info")
            url = f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}" if vcs else origin["url"]
            return shlex.quote(f"gpumixgb[{extra}] @ {url}")
    return f"'.[{extra}]'  # in a clone of gpumixgb"
