"""A formula with the completed tables that it is fitted to, and new rows in the same coding."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpumixgb.analysis.rows import Rows
from gpumixgb.device import Array, namespace
from gpumixgb.engine.completed import Completed
from gpumixgb.errors import InputError
from gpumixgb.models.design import Design
from gpumixgb.models.sandwich import Sampling
from gpumixgb.table.adapters import wrap
from gpumixgb.table.column import Column, Kind


class AnalysedRows(NamedTuple):
    """The rows of one completed table that count. `sampling` is None for model-based errors."""

    values: dict[Hashable, Array]
    weights: Array | None
    sampling: Sampling | None


@dataclass(frozen=True)
class FormulaModel:
    """`coding` has the model's columns without their values. `robust` asks for sandwich errors."""

    completed: Completed
    design: Design
    rows: Rows
    coding: Mapping[Hashable, Column]
    robust: bool

    def tables(self, read: Callable[[Hashable], Column] | None = None) -> Iterator[AnalysedRows]:
        """Yield each completed table, or only the first where the model sees no difference between them."""
        rows, sampling = self.rows, None
        columns = {name: (read or self.completed.read)(name).values for name in self.coding}
        samples = _distinct([rows.mask, rows.cluster, rows.strata])
        for number in range(max(samples, _distinct([*columns.values(), rows.weights]))):
            pick = rows.picker(number)
            if self.robust and number < samples:
                sampling = rows.sampling(number)
            values = {name: pick(array) for name, array in columns.items()}
            yield AnalysedRows(values, pick(rows.weights), sampling)

    def encode(self, frame: Any) -> tuple[dict[Hashable, Array], pd.Index]:
        """Read the rows to predict for onto the device, in the model's coding, with their index."""
        frame = frame.to_dict() if isinstance(frame, pd.Series) else frame
        if isinstance(frame, Mapping):
            lists = any(map(pd.api.types.is_list_like, frame.values()))
            try:
                frame = pd.DataFrame(dict(frame) if lists else [frame])
            except ValueError as error:
                raise InputError(f"Cannot make a table of these rows: {error}.") from error
        table, device = wrap(frame), self.completed.device
        if not table.n_rows:
            raise InputError("There is no row to predict for.")
        names = [
            *self.design.predictor_columns,
            *(name for time in self.design.times for name in time.columns),
        ]
        if absent := [name for name in names if name not in table.names]:
            raise InputError(f"The rows to predict for lack the column(s) {absent}. Add them.")
        values = {}
        for name in names:
            with table.device.current():
                column = table.column(table.position(name, "predict"), self.coding[name].kind.has_levels)
            values[name] = _recoded(column, device.asarray(column.values), self.coding[name])
        values = values or {self.design.outcome_columns[0]: device.xp.zeros(table.n_rows)}
        self.design.check_new_rows(values)
        index = frame.index if hasattr(frame, "iloc") else pd.RangeIndex(table.n_rows)
        return values, index if isinstance(index, pd.Index) else index.to_pandas()


def _distinct(arrays: Iterable[Array | None]) -> int:
    return max((len(array) for array in arrays if array is not None), default=1)


def _recoded(column: Column, values: Array, fitted: Column) -> Array:
    """Give a new column's values the codes, or the origin, of the column that the model was fitted to."""
    xp, name = namespace(values), column.name
    if Kind.TIME in (column.kind, fitted.kind):
        raise InputError(f"{name!r} holds times. To predict, fit the model to a number, such as days.")
    if not fitted.kind.has_levels:
        if column.kind not in (Kind.NUMBER, Kind.INTEGER, Kind.BOOLEAN):
            raise InputError(f"{name!r} must hold numbers in the rows to predict for, as it did in the fit.")
        return values + float(column.origin - fitted.origin)
    # A file may give as text the labels that another gave as numbers.
    known = {str(label): code for code, label in enumerate(fitted.levels)}
    known |= {label: code for code, label in enumerate(fitted.levels)}
    labels = column.levels
    codes = [known.get(label, known.get(str(label), -1)) for label in labels]
    positions = xp.where(xp.isnan(values), len(codes), values).astype("int64")
    recoded = xp.asarray(np.array([*codes, np.nan]))[positions]
    if bool((unknown := recoded < 0).any()):
        raise InputError(
            f"{name!r} has the level {labels[int(positions[unknown][0])]!r}, which the model was not fitted "
            f"to. Its levels start with {fitted.levels[:10]}."
        )
    return recoded
