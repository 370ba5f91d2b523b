"""The result of imputing a Dask frame."""

import os
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import pandas as pd

from gpumixgb.analysis import Pooled
from gpumixgb.blocks.block import Block
from gpumixgb.blocks.choices import Choices, refuse_whole_table_terms
from gpumixgb.blocks.describe import describe_blocks
from gpumixgb.blocks.pool import pool_blocks
from gpumixgb.blocks.scheduler import task
from gpumixgb.blocks.stored import StoredBlocks, refuse
from gpumixgb.device import CPU
from gpumixgb.engine.completed import Completed
from gpumixgb.imputations import Imputations


@dataclass(frozen=True)
class _Chains:
    ran_on: str

    def iterate(self, iterations: int, progress: bool) -> NoReturn:
        refuse("`iterate`")

    def importance(self, name: Hashable) -> NoReturn:
        refuse("`importance`")


class BlockImputations(Imputations):
    """Imputations whose completed tables are Dask frames. The rows stay with the workers, or on disk.

    `settings` also has "blocks", their number, and "block_rows", with which another machine makes the same.
    """

    def __init__(self, stored: StoredBlocks, choices: Choices) -> None:
        self._stored, summaries, layout = stored, stored.summaries, stored.layout
        settings = max((summary.settings for summary in summaries), key=lambda each: each.get("maxit", 0))
        self._choices, options = choices, choices.options
        settings = {**settings, "blocks": len(stored.blocks), "block_rows": -(-layout.rows // layout.count)}
        apart = list(dict.fromkeys(pair for summary in summaries for pair in summary.never_together))
        chains = _Chains(stored.scheduler.device)
        super().__init__(
            Completed(stored, CPU, stored.trace(), options.seed, choices.passed, settings, chains, apart)
        )

    def block(self, number: int) -> Imputations:
        """Fetch one block, for the plots, the report and any model that needs its rows in memory.

        Parameters
        ----------
        number
            From 0 to `settings["blocks"]` - 1.

        Returns
        -------
        Imputations
            Of a random share of the rows, or of the clusters or groups. Its text columns are categories.

        Examples
        --------
        >>> import dask.dataframe as dd
        >>> import gpumixgb as gm
        >>> frame = dd.from_pandas(gm.example_table(400), npartitions=2)
        >>> len(gm.impute(frame, block_rows=200, seed=1).block(0))
        5
        """
        return Imputations(self._stored.scheduler.compute([self._stored.blocks[number]])[0].completed)

    def assign(self, /, **expressions: str) -> "BlockImputations":
        refuse_whole_table_terms("`assign`", expressions.values())
        stored = self._stored
        blocks = [task(Block.assign, block, expressions) for block in stored.blocks]
        summaries = stored.scheduler.compute([task(Block.summary, block) for block in blocks])
        assigned = StoredBlocks(stored.partitions, stored.layout, blocks, summaries)
        return BlockImputations(assigned, self._choices)

    def describe(
        self, by: Hashable = None, columns: Any = None, weights: Any = None, *, cluster: Any = "auto"
    ) -> pd.DataFrame:
        return describe_blocks(self._completed, self._stored, by, columns, weights, cluster)

    def pool(
        self,
        formula: str,
        family: str = "gaussian",
        *,
        weights: Any = None,
        cluster: Any = None,
        strata: Any = None,
        subset: Any = None,
        robust: bool | None = None,
    ) -> Pooled:
        if strata is not None:
            refuse("`strata`")
        return pool_blocks(self._completed, self._stored, formula, family, weights, cluster, subset, robust)

    def plot(self, x: Hashable | Sequence[Hashable] = None, y: Hashable = None) -> NoReturn:
        refuse("`plot`")

    def plot_convergence(self, columns: Hashable | Sequence[Hashable] = None) -> NoReturn:
        refuse("`plot_convergence`")

    def plot_missing(self) -> NoReturn:
        refuse("`plot_missing`")

    def report(self, path: str | os.PathLike[str], columns: Hashable | Sequence[Hashable] = None) -> NoReturn:
        refuse("`report`")
