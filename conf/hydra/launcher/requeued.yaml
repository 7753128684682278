# Hydra's submitit launcher, set up for runs that can resume.
defaults:
  - submitit_slurm

name: firth
timeout_min: 720
max_num_timeout: 100 # the maximum number of requeues
cpus_per_task: 8 # for the whole node
