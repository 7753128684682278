# @package _global_
# Time each of Lightning's hooks over a short run, and write the timings to fit-profile*.txt in the run folder.
trainer:
  max_steps: 20
  val_check_interval: 20
  profiler: simple # or advanced, for every Python function, or pytorch, for every operator
