"""Whole chains as Dask tasks."""

import pickle
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from itertools import cycle
from typing import Any
from uuid import uuid4

from threadpoolctl import threadpool_limits

from gpumixgb.device import CPU, choose
from gpumixgb.engine.record import ChainKey, State
from gpumixgb.engine.run import Save, run, unfinished
from gpumixgb.errors import InputError
from gpumixgb.options import Options
from gpumixgb.plan.setup import Setup
from gpumixgb.process import restored_warnings
from gpumixgb.table.base import Table

_WAIT_FOR_WORKERS = 60
_CHAINS_PER_TASK = 8
_POLL_SECONDS = 0.05


def device_of(client: Any, device: str) -> str:
    """Resolve the `device` option on the client's workers."""
    if not hasattr(client, "wait_for_workers"):
        raise InputError(f"client must be a dask.distributed.Client, not {type(client).__name__}.")
    with naming_failures(client):
        try:
            client.wait_for_workers(1, timeout=_WAIT_FOR_WORKERS)
        except TimeoutError:
            raise InputError(
                "The client's cluster has no worker. Start one, or leave `client` out."
            ) from None
        return client.submit(choose, device, pure=False).result().name


@contextmanager
def naming_failures(client: Any) -> Iterator[None]:
    """Turn the loss of the scheduler, or of every worker that tries a task, into an `InputError`."""
    from distributed import KilledWorker
    from distributed.comm import CommClosedError

    again = "and make the same call again. With `checkpoint`, it goes on from where it was."
    lost = InputError(f"The Dask scheduler is lost, or has cancelled the work. Connect a new client, {again}")
    if client.status != "running":
        raise lost
    try:
        yield
    except InputError:
        raise
    except KilledWorker:
        raise InputError(
            f"Each Dask worker that tried a task died, likely for lack of memory. Give them more, {again}"
        ) from None
    except Exception as error:  # Dask raises a plain Exception too, once its client has closed.
        if client.status != "running" or isinstance(error, CancelledError | CommClosedError):
            raise lost from error
        raise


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
    """Run all chains on the workers, as `run` would here.

    A task runs its chains side by side, and sets the table up once for them all. With a checkpoint, it sends
    each iteration's state through a queue; otherwise only the last.
    """
    from distributed import Queue

    def receive(key: ChainKey, state: State) -> None:
        # A task that is run again sends its states again.
        if (gained := state.iterations - (states[key].iterations if key in states else 0)) > 0:
            save(key, state)
            for _ in range(gained * len(setup.parts[key[0]].visit_sequence)):
                advance()

    chains = sorted({chain for _, chain in unfinished(setup, states, range(setup.m))})
    with _shared(client, device, setup) as submit, ExitStack() as stack:
        queue = None if setup.options.checkpoint is None else Queue(client=client)
        if queue:
            stack.callback(lambda: client.status == "running" and queue.close())
        workers, running = sorted(client.nthreads()) or [None], set()
        tasks = len(workers) * -(-len(chains) // (_CHAINS_PER_TASK * len(workers)))
        for first, worker in zip(range(min(tasks, len(chains))), cycle(workers)):
            share = chains[first::tasks]
            earlier = {key: state.to(CPU) for key, state in states.items() if key[1] in share}
            running.add(
                submit("chains", partial(_run_chains, share, earlier, queue.name if queue else None), worker)
            )
        while running:
            time.sleep(_POLL_SECONDS)
            for future in [future for future in running if future.done()]:
                running.remove(future)
                for key, state in future.result().items():
                    receive(key, state)
            for message in queue.get(batch=True) if queue else ():
                receive(*pickle.loads(message))


@contextmanager
def _shared(client: Any, device: str, setup: Setup) -> Iterator[Callable[..., Any]]:
    """Send the table once, and give a way to submit functions of the setup. They are dropped on leaving."""
    import cloudpickle

    futures = []

    def start(name: str, worker: str | None, function: Callable[..., Any], *arguments: Any) -> Any:
        # Left to itself, Dask would put every task beside the table.
        place = {"workers": [worker], "allow_other_workers": True} if worker else {}
        with restored_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            futures.append(client.submit(function, *arguments, key=f"{name}-{uuid4().hex}", **place))
        return futures[-1]

    options = replace(setup.options, device=device, client=None, checkpoint=None)
    with naming_failures(client):
        # As a task's result, rather than scattered data, the table outlives every worker that holds it.
        table = start("table", None, pickle.loads, cloudpickle.dumps((setup.table, options)))
        try:
            yield lambda name, function, worker=None: start(
                name, worker, _call, table, pickle.dumps(function)
            )
        finally:
            for future in futures:
                future.release()


def _call(shared: tuple[Table, Options], function: bytes) -> Any:
    from distributed import get_worker

    table, options = shared
    device = choose(options.device)
    # Dask starts a worker with one OpenMP thread, however many cores it gives it.
    with device.current(), threadpool_limits(get_worker().state.nthreads, "openmp"):
        return pickle.loads(function)(Setup(table, options, device))


def _run_chains(
    chains: list[int], earlier: Mapping[ChainKey, State], queue_name: str | None, setup: Setup
) -> dict[ChainKey, State]:
    from distributed import Queue, get_client

    states: dict[ChainKey, State] = {}
    queue = Queue(queue_name, get_client()) if queue_name else None

    def save(key: ChainKey, state: State) -> None:
        states[key] = state
        if queue:
            queue.put(pickle.dumps((key, state.to(CPU))))

    try:
        run(setup, earlier, chains, lambda: None, save)
    finally:
        if queue:
            queue.close()
    return {key: state.to(CPU) for key, state in states.items()}


@contextmanager
def connected(scheduler: str | None, gpus: str | None) -> Iterator[Any]:
    """Give a client of the scheduler at this address, or of new workers on these GPUs, or else None."""
    if scheduler is not None and gpus is not None:
        raise InputError("Give either a scheduler's address or a list of GPUs, not both.")
    if gpus is not None:
        start = require_extra("dask_cuda", "dask-cuda").LocalCUDACluster
        with (
            start(CUDA_VISIBLE_DEVICES=gpus, host="127.0.0.1", dashboard_address=None) as cluster,
            cluster.get_client() as client,
        ):
            yield client
    elif scheduler is not None:
        distributed = require_extra("distributed", "dask")
        try:
            client = distributed.Client(scheduler)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot reach a Dask scheduler at {scheduler!r}: {error}") from None
        with client:
            yield client
    else:
        yield None


def require_extra(module: str, extra: str) -> Any:
    """Import a module, or name the extra that installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs {module} ({error}). In a clone, run: pip install '.[{extra}]'"
        ) from None
