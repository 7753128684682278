"""The version of the values that automatic settings take.

A run's config.yaml holds those values once the run has started. A job that is still waiting in a sweep records
this version instead, so that it trains as its finished siblings did.

1. Fused word2vec starts at word2vec.c's learning rates, and the autograd engine uses Adam.
2. With negative sampling, the first starts higher. The second uses row-wise Adagrad.
   A classifier finds its task from the labels, where before it always had classes.
3. `size=tiny` and `small` train with Muon and other targets, where before they had the method of the paper.
"""

DEFAULTS = 3
