# Several corpora, sampled by weight. For example: +data.sources.web.path=web/ +data.sources.web.weight=3
_target_: firth.corpus.Mixture
sources: {} # each name has a weight and the keys of data=text, or a _target_ and the keys of that source
val_fraction: 0.01 # the fraction of each source that is held out for validation, unless it sets its own
test_fraction: 0.0 # the fraction that is held out for a final test
train_all_words: true # move held-out text back to training if a word would otherwise fall below tokenizer.min_count
workers: null # the processes that tokenise a large corpus; by default one for each core
