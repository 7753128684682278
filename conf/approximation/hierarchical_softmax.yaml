# Predicts the target by a sequence of binary decisions, along its path in a tree.
_target_: firth.approximation.HierarchicalSoftmax
tree: null # learned (the default, and the best in docs/experiments.md), huffman or balanced
vectors: null # for a learned tree: a model or a vector file to cluster; by default the vectors of a short CBOW run
