"""Ray passes large messages through its object store, which must never reach a disk."""

from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sfumato.pipeline.errors import InputError

MEMORY_FOLDER = "/dev/shm"
NO_SPILLING = {"automatic_object_spilling_enabled": False}
# The store's own folder and the one for when it is full, and the flags of `ray start` for them.
_FOLDERS = {
    "--plasma_directory": "--plasma-directory",
    "--fallback_directory": "--object-spilling-directory",
}


def check_cluster() -> None:
    """Raises InputError if any node of the cluster that we have joined may write frames to disk."""
    # Ray has no public way to read this setting.
    if ray._private.state.state.get_system_config().get("automatic_object_spilling_enabled", True):
        raise InputError(
            "this Ray cluster may spill frames to disk: start its head with "
            """--system-config='{"automatic_object_spilling_enabled": false}'"""
        )
    task = ray.remote(num_cpus=0)(node_fault)
    places = [NodeAffinitySchedulingStrategy(n["NodeID"], False) for n in ray.nodes() if n["Alive"]]
    for fault in ray.get([task.options(scheduling_strategy=place).remote() for place in places]):
        if fault:
            raise InputError(fault)


def node_fault() -> str:
    """Why this node is unsafe, or "". It must run in one of Ray's workers.

    Only the command line of the raylet, which started the worker, tells which folders it uses.
    """
    import psutil  # Ray brings its own

    words = [word for parent in psutil.Process().parents()[:3] for word in parent.cmdline()]
    given = {name: value for name, _, value in (word.partition("=") for word in reversed(words))}
    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    for name, flag in _FOLDERS.items():
        folder = Path(given.get(name, "/")).resolve()
        kind = next((kinds[each] for each in (folder, *folder.parents) if each in kinds), "")
        if name not in given or kind not in ("tmpfs", "ramfs", "hugetlbfs"):
            return (
                f"Ray's object store on {ray.util.get_node_ip_address()} may write frames to "
                f"{folder}, which is not in memory: give `ray start` {flag}={MEMORY_FOLDER}, "
                "and enough room there"
            )
    return ""
