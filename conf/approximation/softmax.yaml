# Scores every token. It is exact, but its cost grows with the vocabulary.
_target_: firth.approximation.Softmax
