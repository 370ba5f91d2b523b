"""How much memory a run needs."""

from gpumixgb.device import Device
from gpumixgb.methods.column import MOST_CLASSES
from gpumixgb.options import MethodKind, Settings
from gpumixgb.plan.parts import Part
from gpumixgb.plan.size import room_for

# Bytes that a chain holds: its matrix, a copy, a resample and its bins; a row's indices, labels and
# predictions; margins and gradients; and the sums of products with their factorisations.
_PER_CELL, _PER_ROW, _PER_CLASS, _PER_PAIR = 12, 150, 40, 64
# The default method copies only the rows and columns that one fit uses.
_PER_CELL_BY_DEFAULT = 8


def chains_that_fit(part: Part, settings: Settings, chains: int, device: Device) -> int:
    """Count how many of these chains may run at once."""
    (rows, columns), features = part.matrix.values.shape, part.matrix.features
    levels = [features[index].levels for index in part.visit_sequence]
    classes = max((count for count in levels if count <= MOST_CLASSES), default=0)
    per_cell = _PER_CELL_BY_DEFAULT if settings.kind is MethodKind.OUT_OF_BAG else _PER_CELL
    per_row = per_cell * columns + _PER_ROW + _PER_CLASS * classes
    if part.clusters is not None:  # A mixed model's terms and its filter take about as much again.
        per_row *= 2
    if settings.kind is MethodKind.FOREST_MEAN and device.is_gpu:
        # cuML's out-of-bag score holds a float for each row, tree and class.
        trees = max(part.rules[index].rounds or settings.nrounds or 1 for index in part.visit_sequence)
        per_row += 4 * trees * max(classes, 1)
    gaps = sum(len(part.rules[index].missing) for index in part.visit_sequence)
    return room_for(
        16 * rows * len(levels) + 16 * gaps * chains, rows * per_row + _PER_PAIR * columns**2, device
    )
