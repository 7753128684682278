# One process for each NVIDIA GPU, with the NCCL backend.
accelerator: gpu
devices: null # ranks on each machine; by default one for each GPU
threads: null # CPU threads of each rank; by default an equal share of the cores
nodes: 1 # under torchrun or srun, this and `devices` are set automatically
timeout: 1800 # seconds for which a rank waits for the others, before it ends the job
