"""Imputations from a Dask frame in the long form, as the command writes it."""

from collections.abc import Collection, Hashable
from typing import Any

import numpy as np

from gpumixgb.blocks.block import Block
from gpumixgb.blocks.choices import Choices
from gpumixgb.blocks.layout import Layout, Partitions
from gpumixgb.blocks.result import BlockImputations
from gpumixgb.blocks.scheduler import Scheduler, task
from gpumixgb.blocks.stored import StoredBlocks
from gpumixgb.blocks.survey import with_types
from gpumixgb.device import choose
from gpumixgb.engine.completed import Completed
from gpumixgb.engine.trace import Trace
from gpumixgb.options import Options
from gpumixgb.table.adapters import wrap
from gpumixgb.table.completions import Stacked


def from_long(
    frame: Any, categorical: Collection[Hashable], device: str, cluster: Hashable
) -> BlockImputations:
    """Take each partition for a block, to `pool` and `describe`. It has some rows of all m tables, once.

    `cluster` names the column whose clusters were imputed, if any. They span these blocks.
    """
    scheduler = Scheduler.of(None, device)
    partitions = Partitions.of(scheduler, frame, wrap(frame._meta).positions(categorical, "categorical"))
    categories = partitions.survey.categories
    blocks = [task(_block, each, categories, scheduler.device, cluster) for each in partitions.tasks]
    summaries = scheduler.compute([task(Block.summary, block) for block in blocks])
    layout = Layout(0, partitions.survey.rows // summaries[0].m, len(blocks))
    return BlockImputations(StoredBlocks(partitions, layout, blocks, summaries), Choices(Options(), {}, []))


def _block(partition: Any, categories: dict[int, Any], device: str, cluster: Hashable) -> Block:
    stacked = Stacked(wrap(with_types(partition, categories)))
    completed = Completed(stacked, choose(device), Trace.empty(stacked.m), settings={"cluster": cluster})
    return Block(completed, np.arange(stacked.n_rows), {}, int(partition.memory_usage(deep=True).sum()))
