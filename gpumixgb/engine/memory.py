"""How much memory a run needs, and the sizes that are refused."""

from gpumixgb.device import Device
from gpumixgb.errors import InputError
from gpumixgb.methods.target import MOST_CLASSES
from gpumixgb.plan.parts import Part

MOST = {"rows": 2_000_000_000, "columns": 20_000, "imputations": 10_000}
# Bytes that a chain holds: its matrix, a copy, a resample and its bins; a row's indices, labels and
# predictions; margins and gradients; and the sums of products with their factorisations.
_PER_CELL, _PER_ROW, _PER_CLASS, _PER_PAIR = 12, 150, 40, 64


def check_size(rows: int, columns: int, m: int, device: Device) -> None:
    """Refuse what is past the limits, or too large even to encode."""
    for (what, most), count in zip(MOST.items(), (rows, columns, m), strict=True):
        if count > most:
            raise InputError(f"{count:,} {what} are more than the limit of {most:,}. Use fewer.")
    _room(8 * rows * columns, 1, device)


def chains_that_fit(part: Part, chains: int, device: Device) -> int:
    """How many of these chains may run at once."""
    (rows, columns), features = part.matrix.values.shape, part.matrix.features
    levels = [features[index].levels for index in part.wanted]
    classes = max((count for count in levels if count <= MOST_CLASSES), default=0)
    each = rows * (_PER_CELL * columns + _PER_ROW + _PER_CLASS * classes) + _PER_PAIR * columns**2
    gaps = sum(len(part.rules[index].missing) for index in part.wanted)
    return _room(8 * rows * len(levels) + 16 * gaps * chains, each, device)


def _room(shared: int, each: int, device: Device) -> int:
    free = device.free_memory()
    if shared + each > free:
        raise InputError(
            f"This needs at least {(shared + each) / 2**30:.2f} GiB more memory on {device.name}, but "
            f"{free / 2**30:.2f} GiB is free. Lower `m`, `exclude` columns, impute parts of the table "
            "apart, or use a device with more memory."
        )
    return (free - shared) // each
