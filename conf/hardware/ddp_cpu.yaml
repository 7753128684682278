# Several processes on CPUs, joined by gloo.
accelerator: cpu
devices: null # ranks on each machine; by default 2
threads: null # CPU threads of each rank; by default an equal share of the cores
nodes: 1 # torchrun and srun set this, and `devices`, themselves
timeout: 1800 # seconds for which a rank waits for the others, before it ends the job
