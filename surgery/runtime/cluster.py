"""Spreads a job over a Dask cluster. Results come back in order, so they merge as they do here."""

import itertools
import pickle
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import cloudpickle
from distributed import Client, KilledWorker, Worker, WorkerPlugin, get_worker

from surgery.errors import SurgeryError
from surgery.runtime.sessions import custom_op_libraries, load_custom_ops

Item = TypeVar("Item")
Result = TypeVar("Result")
_ITEMS_PER_TASK = 8


class _Shipment(WorkerPlugin):
    """Dask hands a plugin to each worker once, also to one that joins in place of a dead one."""

    def __init__(self, job: Callable[[Any], Any]) -> None:
        self._packed, self._libraries = cloudpickle.dumps(job), list(custom_op_libraries)

    def setup(self, worker: Worker) -> None:
        for library in self._libraries:
            load_custom_ops(library)
        self.job, self._packed = pickle.loads(self._packed), b""


def _work(name: str, items: list[Any]) -> list[Any]:
    shipment = get_worker().plugins[name]
    assert isinstance(shipment, _Shipment)
    return [shipment.job(item) for item in items]


def on_cluster(
    client: Client, job: Callable[[Item], Result], items: Iterable[Item], total: int
) -> Iterator[Result]:
    """`total` is about how many items there are. Only a few per thread are in flight at a time."""
    name, pending, stream = f"surgery-{uuid.uuid4().hex}", deque[Any](), iter(items)
    threads = max(1, sum(client.nthreads().values()))
    size = max(1, min(_ITEMS_PER_TASK, total // (2 * threads)))
    client.register_plugin(_Shipment(job), name)
    try:
        while chunk := list(itertools.islice(stream, size)):
            pending.append(client.submit(_work, name, chunk, pure=False))
            if len(pending) > 2 * threads:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    except KilledWorker:
        raise SurgeryError(
            "The same samples ended several workers in turn. Give the workers more memory."
        ) from None
    finally:
        client.cancel(list(pending))
        client.unregister_worker_plugin(name)
