"""Turns the function calls of one phase of a job into Dask tasks, and waits for them."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

import dask
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task
from dask.typing import Key

from dask_dbscan._execution.graphs import compute_graph, convert_argument
from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._execution.workers import gather_futures, get_active_client, secede_if_in_task
from dask_dbscan._tiling.tables import Table, TableRef
from dask_dbscan._utils.progress import Progress

if TYPE_CHECKING:
    from distributed import Client, Future

# Converts a reference to an argument of a `Task`, and may add the tasks that this needs.
type Binder = Callable[[TableRef[Table], PhaseGraph], object]

_MAX_GRAPH_BYTES = 4 << 20  # Dask warns of a graph of 10 MB
_REFERENCE_BYTES = 500  # a pickled `TableRef` without its slices


class PhaseGraph:
    def __init__(self, phase: str, bind: Binder) -> None:
        self.name, self._bind, self.byte_count = f"{phase}-{uuid.uuid4().hex}", bind, 0
        self.keys: list[Key] = []
        self.layer: dict[Key, Task] = {}
        self._dependencies: dict[object, Delayed] = {}

    def add_task[T](self, task: partial[T]) -> None:
        self.keys.append(key := (self.name, len(self.keys)))
        function = partial(task.func, **task.keywords)
        self.layer[key] = Task(key, function, *map(self._convert_argument, task.args))

    def build(self) -> HighLevelGraph:
        dependencies = list(self._dependencies.values())
        return HighLevelGraph.from_collections(self.name, self.layer, dependencies)

    def _convert_argument(self, argument: object) -> object:
        return convert_argument(argument, self._dependencies, self._convert_references)

    def _convert_references(self, argument: object) -> object:
        if isinstance(argument, TableRef):
            self.byte_count += _REFERENCE_BYTES + argument.slices.nbytes
            return self._bind(argument, self)
        fields = argument if isinstance(argument, tuple) else ()
        if any(isinstance(field, TableRef | Delayed) for field in fields):
            return Task(None, type(argument), *map(self._convert_argument, fields))
        if isinstance(argument, partial) and argument.args:  # a call that the task makes itself
            function = partial(argument.func, **argument.keywords)
            return Task(None, partial, function, *map(self._convert_argument, argument.args))
        return argument


def run_tasks[T](
    phase: str, tasks: Iterable[partial[T]], bind: Binder, options: ExecutionOptions
) -> list[T]:
    """Compute the tasks on the active scheduler."""
    if client := get_active_client():
        return gather_tasks(client, phase, submit_tasks(client, phase, tasks, bind), options)
    graph = PhaseGraph(phase, bind)
    for task in tasks:
        graph.add_task(task)
    with _track_progress(phase, len(graph.keys), options) as on_done:
        return compute_graph(graph.build(), graph.keys, options, on_done)


def submit_tasks[T](
    client: Client, phase: str, tasks: Iterable[partial[T]], bind: Binder
) -> list[Future[T]]:
    graphs: list[PhaseGraph] = []
    for task in tasks:
        if not graphs or graphs[-1].byte_count > _MAX_GRAPH_BYTES:
            graphs.append(PhaseGraph(phase, bind))
        graphs[-1].add_task(task)
    batches = [client.get(graph.build(), graph.keys, sync=False) for graph in graphs]
    return [future for futures in batches for future in futures]


def gather_tasks[T](
    client: Client, phase: str, futures: Sequence[Future[T]], options: ExecutionOptions
) -> list[T]:
    with _track_progress(phase, len(futures), options) as on_done:
        return gather_futures(client, futures, on_done) if futures else []


def persist_and_wait(client: Client, values: list[Delayed]) -> list[Delayed]:
    """Return once the values are on the workers, so that no work of a job outlasts it."""
    from distributed import wait

    persisted = list(dask.persist(*values, scheduler=client))
    with secede_if_in_task():
        wait(persisted)
    return persisted


@contextmanager
def _track_progress(
    phase: str, task_count: int, options: ExecutionOptions
) -> Iterator[Callable[[], None] | None]:
    progress = Progress(options.verbose and task_count > 0)
    with progress.track_phase(phase.replace("-", " "), task_count) as bar:
        yield bar.update if progress.verbose else None
