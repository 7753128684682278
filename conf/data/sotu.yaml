# The State of the Union addresses: two million words, installed with Firth.
_target_: firth.corpus.StateOfTheUnion
val_fraction: 0.02 # the fraction of the text that is held out for validation
test_fraction: 0.0 # the fraction that is held out for a final test
train_all_words: true # move held-out text back to training if a word would otherwise fall below tokenizer.min_count
workers: null # the processes that tokenise a large corpus; by default one for each core
