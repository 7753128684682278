# One token for each character. The encoding is lossless.
_target_: firth.corpus.CharTokenizer
min_count: 1 # rarer characters are encoded as bytes
