# Like `word`, but jieba segments all Chinese text, even if it is already segmented.
_target_: firth.corpus.ChineseTokenizer
min_count: 5 # rarer words are left out of the vocabulary
max_words: null # keep only this many of the most frequent words
lowercase: true
phrases: null # join word pairs that score above this threshold into phrases such as new_york; try 100
segment: true # also segment kana, Thai, Lao, Khmer and Burmese into words
keep_invisible: false # true lets an invisible character, such as a soft hyphen, split a word
