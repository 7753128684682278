# Whatever stands between white space, for text that is already tokenised.
_target_: firth.corpus.WhitespaceTokenizer
min_count: 5 # rarer words are left out of the vocabulary
max_words: null # keep only this many of the most frequent words
lowercase: false
phrases: null # join pairs of words, as in new_york, that score above this; try 100
