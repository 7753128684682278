# As `word`, with Chinese cut into words by jieba.
_target_: firth.corpus.ChineseTokenizer
min_count: 5 # rarer words are left out of the vocabulary
max_words: null # keep only this many of the most frequent words
lowercase: true
phrases: null # join pairs of words, as in new_york, that score above this; try 100
