"""Faults of the GPU path that show without a GPU."""

import ast
import inspect
from functools import reduce
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

import gpumixgb
from gpumixgb.device import kernel_source

PACKAGE = Path(gpumixgb.__file__).parent
KERNELS = sorted(path.stem for path in Path(__file__).parents[1].glob("kernels/*.cu"))


@pytest.fixture(scope="module")
def twins(require):
    """What each name in the shared code stands for on a GPU."""
    require(find_spec("cupy"), "CuPy")
    cupy = import_module("cupy")
    arrays = dict.fromkeys(["xp", "namespace()"], cupy)
    return arrays | {"special()": import_module("cupyx.scipy.special"), "generator": cupy.random.Generator}


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("architecture", ["75", "90"])
def test_each_kernel_compiles_without_a_warning(twins, require, architecture, name):
    nvrtc = twins["xp"].cuda.nvrtc
    try:
        program = nvrtc.createProgram(kernel_source(name), f"{name}.cu", [], [])
    except RuntimeError:
        require(False, "NVRTC")
    try:
        nvrtc.compileProgram(program, [f"--gpu-architecture=sm_{architecture}"])
    finally:
        assert not nvrtc.getProgramLog(program).strip()
    assert name.encode() in nvrtc.getCUBIN(program)


def dotted(node):
    """`self.xp.linalg.solve` as [self, xp, linalg, solve]. A call ends the path, and shows as `name()`."""
    if isinstance(node, ast.Attribute):
        return [*dotted(node.value), node.attr]
    if isinstance(node, ast.Call):
        return [dotted(node.func)[-1] + "()"]
    return [getattr(node, "id", "")]


def faults(source, twins):
    """The uses of CuPy's names, and of their keyword arguments, that CuPy lacks."""
    for node in ast.walk(ast.parse(source)):
        is_call = isinstance(node, ast.Call)
        path = dotted(node.func if is_call else node)
        root = next((index for index, name in enumerate(path[:-1]) if name in twins), None)
        if root is None:
            continue
        try:
            function = reduce(getattr, path[root + 1 :], twins[path[root]])
            if is_call and (signature := readable_signature(function)):
                signature.bind_partial(**{word.arg: None for word in node.keywords if word.arg})
        except (AttributeError, TypeError):
            yield ".".join(path[root:])


def readable_signature(function):
    try:
        return inspect.signature(function)
    except (ValueError, TypeError):
        return None


def test_every_array_function_that_the_package_calls_exists_in_cupy(twins):
    found = {
        path.relative_to(PACKAGE): set(faults(path.read_text(encoding="utf-8"), twins))
        for path in PACKAGE.rglob("*.py")
    }
    assert {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "source",
    [
        "self.xp.linalg.nothing(a)",
        "namespace(a).busday_count",
        "xp.flatnonzero(a, out=b)",
        "special(a).nothing(a)",
        "step.generator.normal(size=3)",
    ],
)
def test_the_search_sees_what_cupy_lacks(twins, source):
    assert list(faults(source, twins))
