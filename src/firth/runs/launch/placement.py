"""Whether this process is one of several ranks that torchrun, srun or Firth itself has started."""

import os
from typing import NamedTuple


class Placement(NamedTuple):
    rank: int
    node: int
    devices: int  # ranks on each node
    nodes: int
    address: str  # where they meet
    port: int

    @classmethod
    def current(cls) -> "Placement | None":
        env = os.environ
        if all(name in env for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", "LOCAL_RANK")):
            rank, size = int(env["RANK"]), int(env["WORLD_SIZE"])
            devices = int(env.get("LOCAL_WORLD_SIZE", size))
            address, port = env["MASTER_ADDR"], int(env["MASTER_PORT"])
        elif (size := int(env.get("SLURM_STEP_NUM_TASKS", 1))) > 1 and "SUBMITIT_EXECUTOR" not in env:
            from lightning.fabric.plugins.environments.slurm import SLURMEnvironment

            slurm = SLURMEnvironment()
            rank, devices = slurm.global_rank(), size // int(env["SLURM_STEP_NUM_NODES"])
            address, port = slurm.main_address, slurm.main_port
        else:
            return None
        return cls(rank, rank // devices, devices, size // devices, address, port)

    def variables(self) -> dict[str, str]:
        """As torchrun would set them."""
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


def leads() -> bool:
    """Only rank 0 writes and prints."""
    return not (placement := Placement.current()) or placement.rank == 0
