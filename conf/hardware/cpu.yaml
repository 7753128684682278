# One process on the CPU.
accelerator: cpu
devices: 1
threads: null # CPU threads; by default all that the process may use
