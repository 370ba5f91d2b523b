"""`Imputer` and `load`."""

import os
import re
from collections.abc import Hashable
from contextlib import nullcontext
from dataclasses import replace
from inspect import cleandoc
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn import get_config
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from gpumixgb.api import impute
from gpumixgb.device import CPU, Device, choose, on_gpu
from gpumixgb.engine.completed import Completed
from gpumixgb.engine.result import as_completed, complete, prepare, shown_settings
from gpumixgb.engine.saved import archive
from gpumixgb.engine.saved.conform import names_in, position_in
from gpumixgb.engine.saved.fitted import FittedModel
from gpumixgb.engine.saved.fitting import ModelFitter, check_options
from gpumixgb.engine.saved.new_rows import fill_new_rows
from gpumixgb.engine.saved.schema import Packed
from gpumixgb.engine.trace import Trace
from gpumixgb.engine.workers import one_thread
from gpumixgb.errors import InputError
from gpumixgb.imputations import Imputations
from gpumixgb.options import Options, snapshot
from gpumixgb.plan.setup import Setup
from gpumixgb.table.adapters import wrap
from gpumixgb.table.base import Table
from gpumixgb.table.completions import Filled
from gpumixgb.table.extend import plain
from gpumixgb.table.matrix import DISTINCT_TEXT

# Fewer rows are predicted sooner than threads can be woken.
_FEW_ROWS = 1000
_OF_ONE_RUN = ("device", "progress", "checkpoint", "client")


class Imputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator, Options):
    """Fills new rows with no refit, from the donors of the table that it was fitted to.

    It is a scikit-learn transformer. Columns are matched by name, and levels by label. A row's fills depend
    on no other row's values, except those of its own cluster. Rows that are alike draw apart.

    It takes the options of `impute`. It cannot keep the methods "cart", "rf", "missranger" and "amelia",
    and `where` must be expressions.

    Parameters
    ----------
    {options}

    Examples
    --------
    >>> import gpumixgb as gm
    >>> imputer = gm.Imputer(m=2, seed=1).fit(gm.example_table(200))
    >>> bool(imputer.transform(gm.example_table(10, seed=1)).isna().any(axis=None))
    False
    """

    def fit(self, X: Any, y: Any = None) -> "Imputer":
        """Impute a table, and keep a model of each column, complete or not.

        Parameters
        ----------
        X
            Any table that `impute` takes, except a Dask frame.
        y
            Ignored.

        Returns
        -------
        Imputer
            This imputer, fitted.

        Examples
        --------
        >>> import gpumixgb as gm
        >>> imputer = gm.Imputer(m=2, seed=1).fit(gm.example_table(200))
        """
        self.fit_impute(X)
        return self

    def fit_impute(self, table: Any) -> Imputations:
        """Fit, and give the table's own imputations.

        Parameters
        ----------
        table
            Any table that `impute` takes, except a Dask frame.

        Returns
        -------
        Imputations
            The same as those of `impute`. Use these for inference on the training rows.

        Examples
        --------
        >>> import gpumixgb as gm
        >>> len(gm.Imputer(m=2, seed=1).fit_impute(gm.example_table(200)))
        2
        """
        options, source = snapshot(Options(**self.get_params(deep=False))), _wrapped(table)
        check_options(options, source)
        setup = prepare(source, options)
        with setup.device.current():
            fitter = ModelFitter(setup)
            result = complete(setup, for_new_rows=True)
            records = result.records
            if setup.outcome and options.delta:
                # Its models learn from filled cells, which must not be shifted.
                unshifted = replace(setup.options, delta=None, checkpoint=None)
                records = complete(Setup(source, unshifted, setup.device), for_new_rows=True).records
            parameters = {name: value for name, value in vars(options).items() if name not in _OF_ONE_RUN}
            self._adopt(Packed.of(parameters, fitter.fit(records, shown_settings(setup))))
            return Imputations(as_completed(setup, result))

    def impute(self, table: Any) -> Imputations:
        """Complete new rows m times.

        Parameters
        ----------
        table
            The new rows. Columns that the model does not know are passed through.

        Returns
        -------
        Imputations
            One completion from each chain.

        Examples
        --------
        >>> import gpumixgb as gm
        >>> imputer = gm.Imputer(m=2, seed=1).fit(gm.example_table(200))
        >>> len(imputer.impute(gm.example_table(10, seed=1)))
        2
        """
        source = _wrapped(table)
        filled, model, device = self._apply(source, None)
        names, passed = names_in(model, source), {}
        for label, name in zip(source.names, names, strict=True):
            if name in model.passed or name not in model.names:
                passed[label] = model.passed.get(name, "not in the model")
        return Imputations(
            Completed(
                filled,
                device,
                Trace.empty(model.m),
                model.seed,
                passed,
                model.settings,
                None,
                model.never_together,
            )
        )

    def transform(self, X: Any) -> Any:
        """Complete new rows once, by the first chain.

        Parameters
        ----------
        X
            The new rows. Columns that the model does not know are passed through.

        Returns
        -------
        table
            Of the kind that went in, with the columns in the order of the fit, and then any others.

        Examples
        --------
        >>> import gpumixgb as gm
        >>> imputer = gm.Imputer(m=2, seed=1).fit(gm.example_table(200))
        >>> imputer.transform(gm.example_table(10, seed=1)).shape
        (10, 8)
        """
        source = _wrapped(X)
        model, container = self._on(CPU), self._container()
        if (names := names_in(model, source)) != model.names:
            order = [position_in(names, name) for name in model.names]
            others = sorted(set(range(len(names))) - set(order))
            if others and container != "default":
                raise InputError(
                    f"Under `set_output`, the columns must be those of the fit. Drop {names[others[0]]!r}."
                )
            source = source.select([*order, *others])
        with source.device.current():
            done = self._apply(source, 1)[0].one(0)
        # scikit-learn would go through an array, and lose the types.
        return done.to_pandas() if container == "pandas" and hasattr(done, "to_pandas") else done

    def _container(self) -> str:
        """Name the container that `set_output` or scikit-learn's configuration asks for."""
        return getattr(self, "_sklearn_output_config", {}).get("transform", get_config()["transform_output"])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, for `load`. The file holds real values of the table's columns.

        Parameters
        ----------
        path
            The file, which is written whole or not at all.

        Examples
        --------
        >>> import gpumixgb as gm
        >>> imputer = gm.Imputer(m=2, seed=1).fit(gm.example_table(200))
        >>> imputer.save("survey.gmx")
        """
        check_is_fitted(self)
        archive.write(self._packed, path)

    def fitted_values(self) -> dict[Hashable, pa.Array]:
        """Give, by column, values of the type that it was fitted with, for reading new rows from text.

        Returns
        -------
        dict of pyarrow.Array
            A text column has all of its levels, or none if the model does not use it.

        Examples
        --------
        >>> import gpumixgb as gm
        >>> imputer = gm.Imputer(m=2, seed=1).fit(gm.example_table(200))
        >>> imputer.fitted_values()["activity"].to_pylist()
        ['low', 'medium', 'high']
        """
        model = self._on(CPU)
        texts = (name for name, reason in model.passed.items() if reason == DISTINCT_TEXT)
        return (
            dict.fromkeys(texts, pa.array([], pa.large_string()))
            | dict.fromkeys(model.derived, pa.array([], pa.float64()))
            | {ids.name: ids.values for part in model.clusters.values() for ids in part.ids.values()}
            | {column.feature.name: plain(column.values) for column in model.columns}
        )

    def _adopt(self, packed: Packed) -> None:
        self._packed = packed
        self._unpacked: dict[Device, FittedModel] = {}
        names = self._on(CPU).names
        self.n_features_in_ = len(names)
        self.__dict__.pop("feature_names_in_", None)
        if all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, dtype=object)

    def _on(self, device: Device) -> FittedModel:
        check_is_fitted(self)
        if device not in self._unpacked:
            self._unpacked[device] = self._packed.unpack_model(device)
        return self._unpacked[device]

    def _apply(self, source: Table, m: int | None) -> tuple[Filled, FittedModel, Device]:
        # Predicting is too little work to pay for moving a table.
        stays = self.device == "auto" and not source.device.is_gpu
        device = CPU if stays else choose(self.device, source.device)
        with device.current(), one_thread() if source.n_rows < _FEW_ROWS else nullcontext():
            model = self._on(device)
            return fill_new_rows(model, source, device, m or model.m), model, device

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_packed")

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | {"_unpacked": {}} if "_unpacked" in state else state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


if Imputer.__doc__:  # The options are described once, by `impute`.
    _options = re.search(
        r"^m\n.*(?=\nblock_rows\n)", cleandoc(impute.__doc__ or ""), re.MULTILINE | re.DOTALL
    )
    Imputer.__doc__ = cleandoc(Imputer.__doc__).format(options=_options and _options[0])


def load(path: str | os.PathLike[str], device: str = "auto") -> Imputer:
    """Read a model that `Imputer.save` wrote, on any device. Loading runs no code from the file.

    Parameters
    ----------
    path
        A model file of this release or of an earlier one.
    device
        Where new rows are filled. "auto" fills them where they lie.

    Returns
    -------
    Imputer
        The fitted imputer.

    Examples
    --------
    >>> import gpumixgb as gm
    >>> gm.Imputer(m=2, seed=1).fit(gm.example_table(200)).save("survey.gmx")
    >>> gm.load("survey.gmx").m
    2
    """
    packed = archive.read(path)
    try:
        imputer = Imputer(**packed.unpack_options(CPU), device=device)
        imputer._adopt(packed)
    except (AttributeError, LookupError, TypeError, ValueError, OSError):
        raise archive.damaged(path) from None
    return imputer


def _wrapped(table: Any) -> Table:
    """Wrap a frame or a device array as it is, and anything else as scikit-learn takes it."""
    if not (hasattr(type(table), "columns") or on_gpu(table) or np.ma.isMaskedArray(table)):
        table = check_array(table, dtype=None, ensure_all_finite=False)
    return wrap(table)
