# One NVIDIA GPU.
accelerator: gpu
devices: 1
threads: null # CPU threads; by default all that the process may use
