# The State of the Union addresses: two million words, installed with Firth.
_target_: firth.corpus.StateOfTheUnion
val_fraction: 0.02 # the share of the text that is held out for validation
test_fraction: 0.0 # and for one final test
train_all_words: true # a word that meets tokenizer.min_count is trained on, even if it fell in a held-out share
