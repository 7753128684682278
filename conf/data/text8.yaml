# 17 million words of English Wikipedia, cleaned by Matt Mahoney. It is downloaded once: 31 MB.
_target_: firth.corpus.Text8
url: https://mattmahoney.net/dc/text8.zip
md5: f26f94c5209bc6159618bad4a559ff81
val_fraction: 0.01 # the fraction of the text that is held out for validation
test_fraction: 0.0 # the fraction that is held out for a final test
train_all_words: true # move held-out text back to training if a word would otherwise fall below tokenizer.min_count
workers: null # the processes that tokenise a large corpus; by default one for each core
