# Tell the target from a few noise tokens.
_target_: firth.approximation.NegativeSampling
noise_words: 5 # for each prediction
power: 0.75 # noise is drawn in proportion to count ** power
exclude: null # what the noise avoids: window (word2vec's default), target or none
