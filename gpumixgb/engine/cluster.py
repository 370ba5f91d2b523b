"""Whole chains as Dask tasks."""

import pickle
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any
from uuid import uuid4

from gpumixgb.device import CPU, choose
from gpumixgb.engine.record import ChainKey, State
from gpumixgb.engine.run import Save, run, unfinished
from gpumixgb.errors import InputError
from gpumixgb.options import Options
from gpumixgb.plan.setup import Setup
from gpumixgb.table.base import Table

_WAIT_FOR_WORKERS = 60
_CHAINS_PER_TASK = 8


def device_of(client: Any, device: str) -> str:
    """Resolve the `device` option on the client's workers."""
    if not hasattr(client, "wait_for_workers"):
        raise InputError(f"client must be a dask.distributed.Client, not {type(client).__name__}.")
    try:
        client.wait_for_workers(1, timeout=_WAIT_FOR_WORKERS)
    except TimeoutError:
        raise InputError("The client's cluster has no worker. Start one, or leave `client` out.") from None
    return client.submit(choose, device, pure=False).result().name


def call_on(client: Any, device: str, setup: Setup, function: Callable[[Setup], Any]) -> Any:
    """Call a function of the setup on one of the workers."""
    with _shared(client, device, setup) as submit:
        return submit("call", function).result()


def run_on(
    client: Any,
    device: str,
    setup: Setup,
    states: Mapping[ChainKey, State],
    advance: Callable[[], None],
    save: Save,
) -> None:
    """Run all chains on the workers, as `run` would here. States are handed to `save` as tasks end."""
    from distributed import as_completed

    left = unfinished(setup, states, range(setup.m))
    with _shared(client, device, setup) as submit:
        # A task runs its chains side by side, and sets the table up once for them all.
        chains, futures = sorted({chain for _, chain in left}), []
        tasks = max(len(client.nthreads()), -(-len(chains) // _CHAINS_PER_TASK))
        for share in filter(None, (chains[first::tasks] for first in range(tasks))):
            earlier = {key: state.to(CPU) for key, state in states.items() if key[1] in share}
            futures.append(submit("chains", partial(_run_chains, share, earlier)))
        for future in as_completed(futures):
            for key, state in future.result().items():
                save(key, state)
                for _ in range(left[key]):
                    advance()


@contextmanager
def _shared(client: Any, device: str, setup: Setup) -> Iterator[Callable[..., Any]]:
    """Send the table once. Gives a way to submit functions of the setup, which are cancelled on leaving."""
    import cloudpickle

    futures = []

    def start(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            futures.append(client.submit(function, *arguments, key=f"{name}-{uuid4().hex}"))
        return futures[-1]

    options = replace(setup.options, device=device, client=None, checkpoint=None)
    # As a task's result, rather than scattered data, the table outlives every worker that holds it.
    table = start("table", pickle.loads, cloudpickle.dumps((setup.table, options)))
    try:
        yield lambda name, function: start(name, _call, table, pickle.dumps(function))
    finally:
        client.cancel(futures)


def _call(shared: tuple[Table, Options], function: bytes) -> Any:
    table, options = shared
    device = choose(options.device)
    with device.current():
        return pickle.loads(function)(Setup(table, options, device))


def _run_chains(chains: list[int], earlier: Mapping[ChainKey, State], setup: Setup) -> dict[ChainKey, State]:
    states: dict[ChainKey, State] = {}
    run(setup, earlier, chains, lambda: None, states.__setitem__)
    return {key: state.to(CPU) for key, state in states.items()}


@contextmanager
def connected(scheduler: str | None, gpus: str | None) -> Iterator[Any]:
    """Give a client of the scheduler at this address, or of new workers on these GPUs, or else None."""
    if scheduler is not None and gpus is not None:
        raise InputError("Give either a scheduler's address or a list of GPUs, not both.")
    if gpus is not None:
        start = _library("dask_cuda", "dask-cuda").LocalCUDACluster
        with (
            start(CUDA_VISIBLE_DEVICES=gpus, host="127.0.0.1", dashboard_address=None) as cluster,
            cluster.get_client() as client,
        ):
            yield client
    elif scheduler is not None:
        distributed = _library("distributed", "dask")
        try:
            client = distributed.Client(scheduler)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot reach a Dask scheduler at {scheduler!r}: {error}") from None
        with client:
            yield client
    else:
        yield None


def _library(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs {module} ({error}). In a clone, run: pip install '.[{extra}]'"
        ) from None
