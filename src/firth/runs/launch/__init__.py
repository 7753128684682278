"""Where a run trains: this process, several ranks on this machine, or a SLURM job."""
