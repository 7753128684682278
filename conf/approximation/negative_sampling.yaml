# Learns to distinguish the target from a few noise tokens.
_target_: firth.approximation.NegativeSampling
noise_words: null # noise tokens for each prediction; by default 5 for word2vec and 64 for Transformers
power: 0.75 # noise is drawn in proportion to count ** power
exclude: null # the tokens that are never drawn as noise: window (word2vec's default), target, or none (Transformers' default)
