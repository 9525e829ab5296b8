"""Starting Ray so that it listens on loopback only, and contacts no other host. Call it before importing Ray."""

import contextlib
import importlib.util
import logging
import os
from collections.abc import Iterator
from unittest import mock

_NO_TPU = {"TPU": 0}  # Ray would ask a cloud's metadata server about one that it found.


@contextlib.contextmanager
def private_ray(local: bool = True) -> Iterator[None]:
    """Nodes that are started inside report nothing, and if `local`, are on loopback."""
    if not importlib.util.find_spec("ray"):
        raise ValueError("sweeps need an extra: pip install 'tfrl[ray]'")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if local:  # Despite its name, this is what makes Ray use loopback on Linux too.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        os.environ.setdefault("RAY_worker_niceness", "0")  # Or any other busy process would starve the trials.
    from ray._private import node, ray_constants

    if local and ray_constants.ENABLE_RAY_CLUSTER:
        raise ValueError("Ray was imported before tfrl could confine it to loopback: start the sweep in a new process")
    # Even with the dashboard and statistics off, this process asks three clouds' metadata servers where it is.
    with mock.patch.object(node.Node, "start_api_server"):
        yield


@contextlib.contextmanager
def connected(address: str | None) -> Iterator[None]:
    """To the cluster at `address`, or with None to a new one on this machine, whatever RAY_ADDRESS says."""
    with private_ray(local=address is None):
        import ray

        options = {} if address else {"include_dashboard": False, "resources": _NO_TPU, "object_store_memory": 10**8}
        ray.init(address or "local", logging_level=logging.ERROR, log_to_driver=False, **options)  # type: ignore[arg-type]
        try:
            yield
        finally:
            ray.shutdown()
