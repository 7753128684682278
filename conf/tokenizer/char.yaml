# One token for each character. Any text comes back unchanged.
_target_: firth.corpus.CharTokenizer
min_count: 1 # rarer characters are spelled in bytes
