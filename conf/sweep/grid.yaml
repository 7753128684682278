# @package _global_
# Every combination of these values. A key on the command line overrides its entry here.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.dim: 64,128
      approximation: negative_sampling,hierarchical_softmax
