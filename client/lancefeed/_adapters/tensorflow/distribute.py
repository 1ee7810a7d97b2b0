"""A chain under a `tf.distribute` strategy: each input pipeline reads its replicas' splits."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from lancefeed._adapters.tensorflow.graph.transport import obstacle
from lancefeed._chain.chain import Chain
from lancefeed._chain.identity import files_id, fingerprint
from lancefeed_core.order.permutation import derive_key
from lancefeed_core.order.shuffle import Shuffling
from lancefeed_core.order.split import Split

Transform = Callable[[Any], tf.data.Dataset]
_ParameterServer = tf.distribute.experimental.ParameterServerStrategy


def distribute(
    chain: Chain,
    transport: str,
    strategy: tf.distribute.Strategy,
    make_dataset: Callable[..., tf.data.Dataset],
    transform: Transform | None,
) -> tf.distribute.DistributedDataset:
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

    def pipeline(context: tf.distribute.InputContext) -> tf.data.Dataset:
        if is_parameter_server:  # one trace serves every worker, and each counts as pipeline 0
            worker = tf.distribute.coordinator.experimental_get_current_worker_index()
            split, traced_index = Split(replicas * workers, 0, replicas), worker * replicas
        else:
            width = replicas // context.num_input_pipelines
            split, traced_index = Split(replicas, context.input_pipeline_id * width, width), None
        own = make_dataset(chain.with_split(split), transport, traced_split_index=traced_index)
        return transform(own) if transform else own

    return strategy.distribute_datasets_from_function(pipeline)


def _runs_remotely(strategy: tf.distribute.Strategy) -> bool:
    if isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        return False
    return isinstance(strategy, _ParameterServer) or any(
        tf.DeviceSpec.from_string(device).job not in (None, "localhost")
        for device in strategy.extended.worker_devices
    )


def _check_hosts_agree(chain: Chain, strategy: tf.distribute.Strategy) -> None:
    seeds = [stage.seed for stage in chain.stages if isinstance(stage, Shuffling)]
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
