# @package _global_
# A SLURM job, which is requeued when its time runs out. Set its resources with hydra.launcher.KEY=VALUE.
defaults:
  - override /hydra/launcher: requeued

hardware:
  accelerator: gpu # or cpu
  devices: 1 # ranks on each node
  threads: null # CPU threads of each rank; by default an equal share of the job's cores
  nodes: 1
  timeout: 1800 # seconds for which a rank waits for the others, before it ends the job
