"""Launch a run in this process, on several ranks of this machine, or as a SLURM job."""
