# Splits at white space. Use it for text that is already tokenised.
_target_: firth.corpus.WhitespaceTokenizer
min_count: 5 # rarer words are left out of the vocabulary
max_words: null # keep only this many of the most frequent words
lowercase: false
phrases: null # join word pairs that score above this threshold into phrases such as new_york; try 100
