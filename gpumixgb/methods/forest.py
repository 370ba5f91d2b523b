"""Random forests: cuML's on a GPU, and scikit-learn's on the CPU."""

from importlib import import_module
from typing import Any

from gpumixgb.device import Array, Device
from gpumixgb.errors import DeviceError
from gpumixgb.methods.column import Target

_MOST_BINS = 256


class Forests:
    """Grows forests with the parameters that both libraries share. Making one imports the library."""

    def __init__(self, device: Device, threads: int) -> None:
        self._device, self._threads = device, threads
        try:
            self._library = import_module("cuml.ensemble" if device.is_gpu else "sklearn.ensemble")
        except ImportError as error:
            if not device.is_gpu:
                raise
            raise DeviceError(
                f"Forests on a GPU need cuML, which does not load ({error}). Install gpumixgb's extra "
                "`cuda13` or `cuda12`, whichever matches the driver, or choose device='cpu'."
            ) from error

    def fit(self, block: Array, target: Target, seed: int, **parameters: Any) -> Any:
        """Grow a forest for the target's labels, from a block of its observed rows."""
        library = self._library
        kind = library.RandomForestClassifier if target.classes else library.RandomForestRegressor
        labels = target.labels.astype("int32") if target.classes else target.labels
        if self._device.is_gpu:
            self._device.synchronize()  # cuML works on streams of its own.
            parameters.pop("ccp_alpha", None)  # It cannot prune.
            bins = min(len(block), _MOST_BINS)
            return kind(random_state=seed, n_bins=bins, output_type="cupy", **parameters).fit(block, labels)
        forest = kind(random_state=seed, n_jobs=self._threads, **parameters).fit(block, labels)
        return forest.set_params(n_jobs=1)  # Threads would add up the trees in any order.

    def leaves(self, forest: Any, *blocks: Array) -> list[Array]:
        """Find, for each block, the number of each row's leaf in each tree."""
        model = forest.as_nvforest() if self._device.is_gpu else forest
        return [model.apply(block).astype("int64") for block in blocks]
