# Score every token: exact, at a cost that grows with the vocabulary.
_target_: firth.approximation.Softmax
