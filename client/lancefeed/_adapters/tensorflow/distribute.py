"""A chain under a `tf.distribute` strategy: each input pipeline reads its replicas' splits."""

import copy
import weakref
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import tensorflow as tf

from lancefeed._adapters.tensorflow.graph.transport import obstacle
from lancefeed._adapters.tensorflow.iterator import state_of
from lancefeed._adapters.tensorflow.private import watch
from lancefeed._adapters.tensorflow.start import Start
from lancefeed._chain.identity import files_id
from lancefeed._position.cursor import Cursor
from lancefeed._position.passes import Passes
from lancefeed._position.run import Run
from lancefeed_core.order.permutation import derive_key
from lancefeed_core.order.split import Split

Transform = Callable[[Any], tf.data.Dataset]
_ParameterServer = tf.distribute.experimental.ParameterServerStrategy


def distribute(
    run: Run,
    transport: str,
    strategy: tf.distribute.Strategy,
    make_dataset: Callable[..., tf.data.Dataset],
    make_start: Callable[[Run], Start],
    transform: Transform | None,
) -> tf.distribute.DistributedDataset:
    chain = run.origin.rest
    if _runs_remotely(strategy) and transport != "graph":
        if reason := obstacle(chain):
            raise ValueError(
                "this strategy runs its input on remote hosts, which needs the graph transport, "
                f"but {reason}"
            )
        transport = "graph"
    replicas = strategy.num_replicas_in_sync
    is_parameter_server = isinstance(strategy, _ParameterServer)
    workers = 1
    if is_parameter_server:
        devices = [tf.DeviceSpec.from_string(d.name) for d in tf.config.list_logical_devices()]
        workers = len({device.task for device in devices if device.job == "worker"})
    chain.with_split(Split(replicas * workers))  # mistakes raise here, not inside the strategy
    if isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        _check_hosts_agree(run.origin, strategy)

    def pipeline(whole: Run, context: tf.distribute.InputContext) -> tf.data.Dataset:
        if is_parameter_server:  # one trace serves every worker, and each counts as pipeline 0
            worker = tf.distribute.coordinator.experimental_get_current_worker_index()
            split, traced_index = Split(replicas * workers, 0, replicas), worker * replicas
        else:
            width = replicas // context.num_input_pipelines
            split, traced_index = Split(replicas, context.input_pipeline_id * width, width), None
        own = make_dataset(
            replace(whole, start=_with_split(whole.origin, split), passes=Passes()),
            transport,
            traced_index,
        )
        return transform(own) if transform else own

    def distributed(whole: Run) -> Any:
        return strategy.distribute_datasets_from_function(partial(pipeline, whole))

    if is_parameter_server:  # whose workers make their own iterators
        return distributed(run)
    # Hosts that read side by side must agree on the epoch, as those of a split must.
    has_hosts = isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)
    counted = _with_split(run.origin, Split()) if has_hosts else run.origin
    start = make_start(run.derived(counted, kind="distributed"))
    whole = distributed(replace(start.run, start=start.run.current))
    whole._start, whole._passes = start, _Passes(start, distributed, whole)
    whole.__class__ = _counting(whole.__class__)
    return whole


def _with_split(start: Cursor, split: Split) -> Cursor:
    return start.map(lambda chain: replace(chain, split=split))


class _Passes:
    """Makes the iterators of a distributed dataset.

    Each pass that differs gets a distributed dataset of its own, at its stated epoch.
    """

    def __init__(self, start: Start, distributed: Callable[[Run], Any], first: Any) -> None:
        self._start, self._distributed, self._made = start, distributed, copy.copy(first)
        self._fingerprint = None if start.run.passes_differ else start.run.origin.fingerprint

    def iterator(self) -> Any:
        self._start.settle()
        is_trained_on = self._start.is_trained_on
        own, step = self._start.begin(is_seen=not is_trained_on)
        first = own.start.after(step)
        if self._fingerprint != first.fingerprint:
            self._made = self._distributed(self._start.run.only(first))
            self._fingerprint = first.fingerprint
        iterator = iter(self._made)
        own.progress.is_open = not is_trained_on
        weakref.finalize(iterator, own.progress.close)
        watch(iterator, own.progress)
        iterator.state = partial(state_of, own, step)
        return iterator


@cache
def _counting(kind: Any) -> type:
    class Counting(kind):
        def __iter__(self) -> Any:
            return self._passes.iterator() if tf.executing_eagerly() else super().__iter__()

    return Counting


def _runs_remotely(strategy: tf.distribute.Strategy) -> bool:
    if isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        return False
    return isinstance(strategy, _ParameterServer) or any(
        tf.DeviceSpec.from_string(device).job not in (None, "localhost")
        for device in strategy.extended.worker_devices
    )


def _check_hosts_agree(start: Cursor, strategy: tf.distribute.Strategy) -> None:
    chain = start.rest
    seeds = [stage.shuffle_seed for stage in chain.stages if stage.shuffle_seed is not None]
    plans = [table.plan for table in chain.tables]
    versions, files = [plan.version for plan in plans], [files_id(p.snapshot) for p in plans]
    versions += [pin.version for table in chain.tables for pin in table.pins]
    facts = {
        "version: give every host the same version=...": derive_key(*versions) >> 1,
        "snapshot: their workers serve different data": derive_key(*files) >> 1,
        "seed: give every host the same shuffle(seed=...)": seeds[0] if seeds else 0,
        "filter, batch size, epoch or position": derive_key(start.fingerprint) >> 1,
    }
    mine = tf.constant([list(facts.values())], tf.int64)
    values = strategy.experimental_distribute_values_from_function(lambda _: mine)
    for difference, found in zip(facts, strategy.gather(values, 0).numpy().T, strict=True):
        if (found != found[0]).any():
            raise ValueError(f"the hosts would overlap, because they differ in {difference}")
