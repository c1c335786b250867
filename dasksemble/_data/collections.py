"""The boundary with Dask's arrays and frames. The other stages see tasks and chunks."""

from __future__ import annotations

import re
import sys
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from dask.base import collections_to_expr
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.optimization import cull
from dask.task_spec import Task

from dasksemble._execution.graph import Graph, Key

Annotations = dict[Key, dict[str, Any]]

# Tasks in the midst of a shuffle on disk, a shuffle by tasks and a broadcast join. Unlike the
# last tasks of those, they don't lend their names to a persisted frame.
_REORDERING = re.compile(r"zpartd-|split-.*shuffle-|inter-broadcastjoin-")


def is_frame(value: Any) -> bool:
    """Whether this is a Dask DataFrame or Series, without importing dask.dataframe."""
    dd = sys.modules.get("dask.dataframe")
    return dd is not None and isinstance(value, dd.DataFrame | dd.Series | dd.Index)


def is_lazy(value: Any) -> bool:
    da = sys.modules.get("dask.array")
    return is_frame(value) or (da is not None and isinstance(value, da.Array))


def chunked_by_rows(value: Any) -> Any:
    """Dask and Zarr arrays as Dask arrays whose chunks are whole rows; all else as it is."""
    if type(value).__module__.startswith("zarr."):
        import dask.array as da

        return da.from_array(value, chunks=("auto", *value.shape[1:]), name=False)
    if is_lazy(value) and not is_frame(value) and max(value.numblocks[1:], default=1) > 1:
        whole = dict.fromkeys(range(1, value.ndim), -1)
        known = known_lengths(value) is not None
        tall = known and value.chunksize[0] * np.prod(value.shape[1:]) > 2**25
        return value.rechunk({0: "auto", **whole} if tall else whole)
    return value


def known_lengths(value: Any) -> list[int] | None:
    if is_frame(value) or np.isnan(value.shape[0]):
        return None
    return list(value.chunks[0])


def as_dask_matrix(X: Any, names: Sequence[Hashable] | None) -> Any:
    """A lazy X as a Dask array of floats with known, non-empty chunks, which dask-ml needs."""
    X = (X[names].to_dask_array() if names else X.copy()).astype(float)
    X = X.compute_chunk_sizes() if known_lengths(X) is None else X
    return X.rechunk({0: tuple(filter(None, X.chunks[0]))})


def needs_dasks_plan(value: Any, read_apart: bool) -> bool:
    """Whether a lazy frame must be optimised just as Dask would do it.

    Dask fuses files according to the columns selected. We skip that step where it is safe, so that
    a pass over a few columns has the same chunks as one over all. It is safe if each partition is
    worked on alone. If other inputs are `read_apart`, with Dask's plan, each row must be.
    """
    if not is_frame(value):
        return False
    safe = {"IO", "Concat", "Elemwise", "Filter"} | (set() if read_apart else {"Blockwise"})
    kinds = ({base.__name__ for base in type(step).__mro__} for step in value.expr.walk())
    return any(map(safe.isdisjoint, kinds))


def _optimised(collections: Sequence[Any], dasks_plan: bool) -> Any:
    # Fusing an array's tasks would lose their annotations.
    fuse = not any(map(_annotated_layers, collections))
    expression = collections_to_expr(list(collections), optimize_graph=fuse)
    if dasks_plan:
        return expression.optimize()
    return expression.simplify().lower_completely().simplify().fuse()


def chunks_of(
    collections: Mapping[str, Any], dasks_plan: bool = False
) -> tuple[Graph, dict[str, list[Key]]]:
    """The tasks behind lazy collections, and the key of each chunk.

    Collections are optimised together, so that what they share is computed once.
    """
    graph: Graph = {}
    keys = {}
    for frames in (True, False):
        kind = {name: c for name, c in collections.items() if is_frame(c) == frames}
        if kind:
            expression = _optimised(list(kind.values()), dasks_plan)
            graph.update(expression.__dask_graph__())
            for name, nested in zip(kind, expression.__dask_keys__(), strict=True):
                keys[name] = list(flatten(nested))
    return graph, keys


def scalar_keys(collections: Mapping[str, Any], dasks_plan: bool) -> list[Key]:
    """The tasks of `chunks_of` that give one statistic of a frame, such as a count."""
    frames = list(filter(is_frame, collections.values()))
    outputs = _optimised(frames, dasks_plan).dependencies() if frames else []
    scalars = [step for output in outputs for step in output.walk() if _is_scalar(step)]
    return [key for step in scalars for key in step.__dask_keys__()]


def _is_scalar(step: Any) -> bool:
    return np.isscalar(getattr(step, "_meta", None))


def _annotated_layers(value: Any) -> list[Any]:
    """Dask's frames take no annotations."""
    layers = {} if is_frame(value) else getattr(value.dask, "layers", {})
    return [layer for layer in layers.values() if layer.annotations]


def annotations_of(value: Any) -> Annotations:
    """What ``dask.annotate`` has said of each task of a lazy collection."""
    return {key: layer.annotations for layer in _annotated_layers(value) for key in layer}


def annotated(graph: Graph, annotations: Annotations) -> Graph | HighLevelGraph:
    """The graph with one layer for each set of annotations."""
    if not annotations:
        return graph
    layers: dict[int, MaterializedLayer] = {}
    for key, task in graph.items():
        own = annotations.get(key)
        if id(own) not in layers:
            layers[id(own)] = MaterializedLayer({}, annotations=own)
        layers[id(own)].mapping[key] = task
    named = {f"layer-{i}": layer for i, layer in enumerate(layers.values())}
    return HighLevelGraph(named, {name: set() for name in named})


def reordering_tasks(graph: Graph) -> set[Key]:
    """The tasks of merges, sorts and shuffles, whose rows come in no dependable order."""
    found = set()
    for key, task in graph.items():
        name = str(key[0] if isinstance(key, tuple) else key)
        # The barrier of an array's rechunk, which keeps the order, has another kind of spec.
        is_peer_to_peer = name.startswith("shuffle-barrier") and hasattr(task.spec, "column")
        if is_peer_to_peer or _REORDERING.match(name):
            found.add(key)
    return found


def is_stored(task: Any) -> bool:
    """Whether this entry of a graph is a value or a future, with nothing to compute."""
    return not isinstance(task, Task | tuple)


def upstream(graph: Graph, keys: Sequence[Key]) -> set[Key]:
    """These tasks, and all that they need."""
    computed = [key for key in keys if key in graph]  # a graph may leave out what a cluster holds
    return {*keys, *cull(graph, computed)[0]}


def shuffle(pieces: Graph, meta: pd.DataFrame, size: int) -> tuple[Graph, list[Key]]:
    """Regroup frames peer to peer, so that output j holds the rows whose ``subset`` is j."""
    import dask.dataframe as dd

    frame = dd.from_graph(pieces, meta, (None,) * (len(pieces) + 1), list(pieces), "move")
    moved = frame.set_index("subset", divisions=[*range(size), size - 1], shuffle_method="p2p")
    graph, keys = chunks_of({"moved": moved})
    return graph, keys["moved"]
