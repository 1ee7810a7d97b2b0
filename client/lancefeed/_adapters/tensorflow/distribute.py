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
from lancefeed._adapters.tensorflow.private import watched
from lancefeed._adapters.tensorflow.start import Start
from lancefeed._chain.chain import Chain
from lancefeed._chain.identity import files_id, fingerprint
from lancefeed._passes import Passes
from lancefeed_core.order.permutation import derive_key
from lancefeed_core.order.slice import Slice
from lancefeed_core.order.split import Split

Transform = Callable[[Any], tf.data.Dataset]
_ParameterServer = tf.distribute.experimental.ParameterServerStrategy


def distribute(
    parent: Passes,
    transport: str,
    strategy: tf.distribute.Strategy,
    make_dataset: Callable[..., tf.data.Dataset],
    transform: Transform | None,
) -> tf.distribute.DistributedDataset:
    chain = parent.chain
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
        _check_hosts_agree(chain, strategy)

    def pipeline(chain: Chain, context: tf.distribute.InputContext) -> tf.data.Dataset:
        if is_parameter_server:  # one trace serves every worker, and each counts as pipeline 0
            worker = tf.distribute.coordinator.experimental_get_current_worker_index()
            split, traced_index = Split(replicas * workers, 0, replicas), worker * replicas
        else:
            width = replicas // context.num_input_pipelines
            split, traced_index = Split(replicas, context.input_pipeline_id * width, width), None
        own = make_dataset(Passes(chain.with_split(split), parent.stats), transport, traced_index)
        return transform(own) if transform else own

    def distributed(chain: Chain) -> Any:
        return strategy.distribute_datasets_from_function(partial(pipeline, chain))

    if is_parameter_server:  # whose workers make their own iterators
        return distributed(chain)
    # Hosts that read side by side must agree on the epoch, as those of a split must.
    has_hosts = isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)
    counted = chain.with_split(Split()) if has_hosts else chain
    start = Start(parent.derived(counted, "distributed"))
    whole = distributed(replace(start.passes.current, split=None))
    whole._start, whole._passes = start, _Passes(start, distributed, whole)
    whole.__class__ = _counting(whole.__class__)
    return whole


class _Passes:
    """Each pass that differs gets a distributed dataset of its own, at its stated epoch."""

    def __init__(self, start: Start, distributed: Callable[[Chain], Any], first: Any) -> None:
        self._start, self._distributed = start, distributed
        chain = start.passes.chain
        self._made = (None if chain.counts_epochs else _key(chain.at_pass(0), 0)), copy.copy(first)

    def iterator(self) -> Any:
        self._start.keep_to_backup()
        fit = self._start.own_fit()
        own, step = self._start.begin(is_seen=not fit)
        if self._made[0] != (key := _key(own.chain, step)):
            self._made = key, self._distributed(replace(own.chain, split=None).then(Slice(step)))
        iterator = iter(self._made[1])
        own.is_open = not fit
        weakref.finalize(iterator, own.close)

        def on_step() -> None:
            own.given = None if own.given is None else own.given + 1

        on_lost, on_end = (
            partial(setattr, own, "given", None),
            partial(setattr, own, "has_ended", True),
        )
        watched(iterator, on_step, on_lost, on_end)
        iterator.state = partial(state_of, own, step)
        return iterator


def _key(chain: Chain, step: int) -> tuple:
    return fingerprint(chain), step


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


def _check_hosts_agree(chain: Chain, strategy: tf.distribute.Strategy) -> None:
    seeds = [stage.shuffle_seed for stage in chain.stages if stage.shuffle_seed is not None]
    plans = [table.plan for table in chain.tables]
    versions, files = [plan.version for plan in plans], [files_id(p.snapshot) for p in plans]
    facts = {
        "version: give every host the same version=...": derive_key(*versions) >> 1,
        "snapshot: their workers serve different data": derive_key(*files) >> 1,
        "seed: give every host the same shuffle(seed=...)": seeds[0] if seeds else 0,
        "filter, batch size, epoch or position": derive_key(fingerprint(chain)) >> 1,
    }
    mine = tf.constant([list(facts.values())], tf.int64)
    values = strategy.experimental_distribute_values_from_function(lambda _: mine)
    for difference, found in zip(facts, strategy.gather(values, 0).numpy().T, strict=True):
        if (found != found[0]).any():
            raise ValueError(f"the hosts would overlap, because they differ in {difference}")
