"""Imputing a Dask frame: each block is a task that runs the engine."""

import os
import time
import warnings
from collections.abc import Hashable, Mapping
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from gpumixgb.atomic import replacing
from gpumixgb.blocks.block import Block
from gpumixgb.blocks.choices import check_options, rows_that_fit, settle
from gpumixgb.blocks.layout import Layout, Partitions, unpacked
from gpumixgb.blocks.result import BlockImputations
from gpumixgb.blocks.scheduler import Cluster, Scheduler, task
from gpumixgb.blocks.stored import StoredBlocks
from gpumixgb.blocks.survey import Survey, with_types
from gpumixgb.device import choose
from gpumixgb.engine.checkpoint import RunFolder, fingerprint
from gpumixgb.engine.progress import progress_bar
from gpumixgb.engine.result import Result, as_completed, complete
from gpumixgb.errors import InputError
from gpumixgb.options import Options, check_int, resolve, seed_or_new, snapshot
from gpumixgb.plan.setup import Setup
from gpumixgb.table.adapters import wrap

_FEWEST_ROWS = 1000
_COUNT_FILE = "blocks.json"
_POLL_SECONDS = 0.2


def impute_blocks(frame: Any, options: Options, block_rows: int | None) -> BlockImputations:
    """Do the work of `impute` for a Dask frame."""
    check_options(options)
    options, m = snapshot(options), check_int("m", options.m, least=1)
    block_rows = None if block_rows is None else check_int("block_rows", block_rows, least=1)
    resolve(options)
    meta = wrap(frame._meta)
    as_levels = meta.positions(options.categorical, "categorical") | meta.positions(options.by, "by")
    scheduler = Scheduler.of(options.client, options.device)
    with ExitStack() as stack:
        folder = None if options.checkpoint is None else stack.enter_context(RunFolder(options.checkpoint))
        seed = seed_or_new(folder.seed if folder and options.seed is None else options.seed)
        partitions = Partitions.of(scheduler, frame, as_levels)
        survey = partitions.survey
        if not survey.rows or not survey.names:
            raise InputError(
                f"The table has {survey.rows} rows and {len(survey.names)} columns: nothing to impute."
            )

        def count_blocks(has_clusters: bool) -> int:
            fitting = max(rows_that_fit(survey, m, scheduler.memory, has_clusters), _FEWEST_ROWS)
            count = -(-survey.rows // (block_rows or fitting))
            return _stored_count(folder, count, survey.rows, block_rows is not None) if folder else count

        shared = replace(options, seed=seed, device=scheduler.device, client=None, checkpoint=None)
        layout = Layout(seed, survey.rows, count_blocks(False))
        choices, layout = settle(partitions, replace(shared, progress=False), layout, count_blocks(True))
        count = layout.count
        if folder:
            _claim(folder, shared, survey, count)
        for warning in choices.caught:
            warnings.warn(warning, stacklevel=3)
        job = _Job(
            options=replace(choices.options, checkpoint=folder.path.absolute() if folder else None),
            passed=choices.passed,
            survey=replace(survey, lengths=[survey.rows]),
            empty=partitions.empty,
            count=count,
            threads=1 if isinstance(scheduler, Cluster) else None,
        )
        with progress_bar(count, options.progress) as advance:
            blocks, summaries = scheduler.keep(
                [task(job.impute, *each) for each in enumerate(partitions.to_blocks(layout))],
                Block.summary,
                advance,
            )
    stored = StoredBlocks.of(partitions, layout, blocks, summaries)
    return BlockImputations(stored, choices)


def _stored_count(folder: RunFolder, count: int, rows: int, is_chosen: bool) -> int:
    """Give a checkpoint's number of blocks, to which other workers must keep, or `count` if it is new."""
    if not (path := folder.path / _COUNT_FILE).exists():
        return count
    if not (text := path.read_bytes()).isdigit() or not int(text):
        raise folder.refusal(f"has a damaged {_COUNT_FILE}")
    if int(text) > rows or (is_chosen and int(text) != count):
        raise folder.refusal("is from a run with another table, or another `block_rows`")
    return int(text)


def _claim(folder: RunFolder, options: Options, survey: Survey, count: int) -> None:
    """Take a checkpoint for this run. Each block has one of its own inside, which checks its cells."""
    table = [survey.rows, [(str(column.name), column.observed) for column in survey.columns]]
    chosen = {
        name: value for name, value in vars(options).items() if name not in ("device", "progress", "seed")
    }
    assert options.seed is not None
    folder.claim(options.seed, options.device, fingerprint(table), fingerprint(_spelled(chosen)))
    with replacing(folder.path / _COUNT_FILE) as draft:
        draft.write_text(str(count), "utf-8")


def _spelled(value: Any) -> str:
    """Spell an option whatever the order of its names, and without those that are unset."""
    if isinstance(value, Mapping):
        value = [f"{name}={_spelled(each)}" for name, each in value.items() if each is not None]
    return str(sorted(map(str, value))) if isinstance(value, list) else str(value)


def _complete_when_free(setup: Setup) -> Result:
    """Impute a block, after any earlier task that still holds the lock on its checkpoint.

    Dask cannot stop a task. One that it gave up, when a worker or the last caller was lost, runs to its end.
    """
    while True:
        try:
            return complete(setup)
        except InputError as error:
            if not isinstance(error.__context__, BlockingIOError):
                raise
        time.sleep(_POLL_SECONDS)


@dataclass(frozen=True)
class _Job:
    """What the `count` blocks share. `threads` limits the cores of one, where each core has its own."""

    options: Options
    passed: Mapping[Hashable, str]
    survey: Survey
    empty: Any
    count: int
    threads: int | None

    def impute(self, number: int, shuffled: Any) -> Block | None:
        if not len(shuffled):
            return None
        frame, keys = unpacked(shuffled, self.empty)
        seed = np.random.SeedSequence(self.options.seed, spawn_key=[number]).generate_state(1, "uint64")
        options = replace(self.options, seed=int(seed[0]), checkpoint=self._checkpoint(number))
        coded = self.survey.categories
        table, device = wrap(with_types(frame, coded)), choose(options.device)
        with device.current(), threadpool_limits(self.threads, "openmp") if self.threads else nullcontext():
            try:
                setup = Setup(table, options, device)
                self._require_donors(setup, frame)
            except InputError as error:
                raise InputError(f"In block {number + 1} of {self.count}: {error}") from None
            completed = as_completed(setup, _complete_when_free(setup))
        size = int(frame.memory_usage(deep=True).sum())
        dtypes = {position: self.empty.dtypes.iloc[position] for position in coded}
        completed = replace(completed, passed_through=self.passed)
        return Block(completed, keys % self.survey.rows, dtypes, size)

    def _checkpoint(self, number: int) -> Path | None:
        if self.options.checkpoint is None:
            return None
        if not (Path(self.options.checkpoint) / _COUNT_FILE).exists():
            raise InputError(
                f"A worker cannot reach the checkpoint {os.fspath(self.options.checkpoint)!r}. Name a folder "
                "on a file system that all workers share."
            )
        return Path(self.options.checkpoint) / f"block{number}"

    def _require_donors(self, setup: Setup, frame: Any) -> None:
        """Refuse a column that other blocks would fill, while this one left its gaps."""
        columns = setup.options.columns
        for name in setup.passed.keys() - self.passed.keys():
            position = setup.table.position(name, "columns")
            if columns is None and not int(frame.iloc[:, position].count()):
                raise InputError(
                    f"Column {name!r} has {self.survey.columns[position].observed:,} observed value(s), none "
                    "of them here. List it in `exclude`, or raise `block_rows`."
                )
