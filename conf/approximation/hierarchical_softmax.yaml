# Walk down a binary tree to the target.
_target_: firth.approximation.HierarchicalSoftmax
tree: huffman # huffman, balanced or learned
vectors: null # for a learned tree: a model or a vector file to cluster; by default a quick CBOW run
