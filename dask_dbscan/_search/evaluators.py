"""Evaluates batches of trials on the active Dask client's workers, or else on threads."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from dask_dbscan._execution.allocator import reuse_freed_memory
from dask_dbscan._execution.workers import (
    gather_futures,
    get_active_client,
    submit_value,
    validate_worker_versions,
)
from dask_dbscan._search.spaces import Params
from dask_dbscan._search.trials import Evaluation, EvaluationContext, Evaluator
from dask_dbscan._utils.threads import Threads


def copy_context(context: EvaluationContext) -> EvaluationContext:
    """Creates a key per worker. Dask drops the idle replicas of one key, and resends them."""
    return context


def evaluate_trials(context: EvaluationContext, batch: list[Params]) -> list[Evaluation]:
    return [context.evaluate_params(params) for params in batch]


@contextmanager
def open_evaluator(context: EvaluationContext, threads: Threads) -> Iterator[Evaluator]:
    """The workers hold `context` until the block ends."""
    if not (client := get_active_client()):
        yield partial(threads.map, context.evaluate_params)
        return
    validate_worker_versions()
    source, copies = submit_value(client, context), {}
    submit_task = partial(client.submit, pure=False)
    n_threads = client.nthreads() or {None: 1}
    slots = sorted((index, worker) for worker, count in n_threads.items() for index in range(count))

    def evaluate_batch(batch: list[Params]) -> list[Evaluation]:
        """One task per thread, because scheduling takes a large fraction of a trial's time."""
        futures, parts = [], np.array_split(np.arange(len(batch)), min(len(batch), len(slots)))
        for (_, worker), indices in zip(slots, parts, strict=False):
            submit = partial(submit_task, workers=worker, allow_other_workers=bool(worker))
            if worker not in copies:
                copies[worker] = submit(copy_context, source)
            futures.append(submit(evaluate_trials, copies[worker], [batch[i] for i in indices]))
        return [evaluation for part in gather_futures(client, futures) for evaluation in part]

    try:
        with reuse_freed_memory(client):
            yield evaluate_batch
    finally:
        for future in (source, *copies.values()):
            future.release()
