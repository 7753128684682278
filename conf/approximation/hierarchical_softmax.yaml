# Walk down a binary tree to the target.
_target_: firth.approximation.HierarchicalSoftmax
tree: null # learned (the default, and the best in docs/experiments.md), huffman or balanced
vectors: null # for a learned tree: a model or a vector file to cluster; by default a quick CBOW run
