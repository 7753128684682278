# Like `word`, but each emoji, other symbol, ? and ! is a token too.
_target_: firth.corpus.SymbolTokenizer
min_count: 5 # rarer words are left out of the vocabulary
max_words: null # keep only this many of the most frequent words
lowercase: true
phrases: null # join word pairs that score above this threshold into phrases such as new_york; try 100
segment: null # segment Chinese, Japanese, Thai, Lao, Khmer and Burmese into words; by default true, unless the text is already segmented
keep_invisible: false # true lets an invisible character, such as a soft hyphen, split a word
