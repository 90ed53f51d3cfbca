"""The head of an embedded Ray, in a process of its own."""

import ray


def start(folder: str, gpus: int) -> str:
    """Returns its address."""
    ray.init(
        address="local",
        num_cpus=1,  # Ray starts an idle process for each, and one agent has the whole machine
        num_gpus=gpus,
        include_dashboard=False,
        log_to_driver=False,
        object_store_memory=200 << 20,  # only logs and traces pass through it
        _node_ip_address="127.0.0.1",
        _temp_dir=folder,
    )
    return str(ray.get_runtime_context().gcs_address)
