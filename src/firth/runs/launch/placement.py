"""The position of this process among the ranks that torchrun, srun or Firth itself has started."""

import os
from typing import NamedTuple

from firth.core.errors import FirthError


class Placement(NamedTuple):
    rank: int
    node: int
    devices: int  # the number of ranks on each node
    nodes: int
    address: str  # the rendezvous address
    port: int

    @classmethod
    def current(cls) -> "Placement | None":
        """Read this process's placement from the environment. Return None if it was not started as a rank."""
        env = os.environ
        if all(name in env for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", "LOCAL_RANK")):
            rank, size = int(env["RANK"]), int(env["WORLD_SIZE"])
            devices = int(env.get("LOCAL_WORLD_SIZE", size))
            address, port = env["MASTER_ADDR"], int(env["MASTER_PORT"])
        elif (size := int(env.get("SLURM_STEP_NUM_TASKS", 1))) > 1 and "SUBMITIT_EXECUTOR" not in env:
            # SLURMEnvironment's constructor would refuse `srun -n 2`, which does not set the tasks per node.
            from lightning.fabric.plugins.environments.slurm import SLURMEnvironment

            rank, (devices, uneven) = int(env["SLURM_PROCID"]), divmod(size, int(env["SLURM_STEP_NUM_NODES"]))
            if uneven or int(env.get("SLURM_LOCALID", rank % devices)) != rank % devices:
                raise FirthError("srun must start equally many tasks on each node. Use --ntasks-per-node.")
            nodes = env.get("SLURM_STEP_NODELIST") or env["SLURM_NODELIST"]
            address = env.get("MASTER_ADDR") or SLURMEnvironment.resolve_root_node_address(nodes)
            port = int(env.get("MASTER_PORT") or 15_000 + int(env["SLURM_JOB_ID"][-4:]))
        else:
            return None
        return cls(rank, rank // devices, devices, size // devices, address, port)

    def variables(self) -> dict[str, str]:
        """Return the environment variables that torchrun would set for this rank."""
        values = {
            "RANK": self.rank,
            "LOCAL_RANK": self.rank % self.devices,
            "GROUP_RANK": self.node,
            "WORLD_SIZE": self.devices * self.nodes,
            "LOCAL_WORLD_SIZE": self.devices,
            "MASTER_ADDR": self.address,
            "MASTER_PORT": self.port,
        }
        return {name: str(value) for name, value in values.items()}


def is_rank_zero() -> bool:
    """Return whether this process is rank 0 or runs alone. No other process writes or prints."""
    return not (placement := Placement.current()) or placement.rank == 0
