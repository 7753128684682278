# Runs of letters and digits in any script. Punctuation is dropped.
_target_: firth.corpus.WordTokenizer
min_count: 5 # rarer words are left out of the vocabulary
max_words: null # keep only this many of the most frequent words
lowercase: true
phrases: null # join pairs of words, as in new_york, that score above this; try 100
segment: null # cut Chinese, Japanese, Thai, Lao, Khmer and Burmese into words; by default unless the text is segmented already
keep_invisible: false # true lets an invisible character, such as a soft hyphen, divide a word
