# As `word`, but jieba cuts every run of Chinese characters, even in text that is segmented already.
_target_: firth.corpus.ChineseTokenizer
min_count: 5 # rarer words are left out of the vocabulary
max_words: null # keep only this many of the most frequent words
lowercase: true
phrases: null # join pairs of words, as in new_york, that score above this; try 100
segment: true # also cut kana, Thai, Lao, Khmer and Burmese into words
keep_invisible: false # true lets an invisible character, such as a soft hyphen, divide a word
