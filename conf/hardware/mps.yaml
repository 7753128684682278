# The GPU of an Apple computer.
accelerator: mps
devices: 1
threads: null # CPU threads; by default all that the process may use
