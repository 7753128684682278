# Your own text, with one document on each line.
_target_: firth.corpus.TextFiles
path: null # a file, a folder, or a list of them; gzip, bzip2 and xz are unpacked
encoding: utf-8
val_fraction: 0.01 # the share of the text that is held out for validation
test_fraction: 0.0 # and for one final test
