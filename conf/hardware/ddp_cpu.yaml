# Several processes on CPUs, with the gloo backend.
accelerator: cpu
devices: null # ranks on each machine; by default 2
threads: null # CPU threads of each rank; by default an equal share of the cores
nodes: 1 # under torchrun or srun, this and `devices` are set automatically
timeout: 1800 # seconds for which a rank waits for the others, before it ends the job
