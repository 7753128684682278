# A data set of the `datasets` library.
_target_: firth.corpus.HuggingFaceDataset
path: null # a name on the hub, a folder of data files, or a folder from save_to_disk
subset: null # for a data set that has several configurations
split: train
column: null # by default a column with a name such as "text"
pair_column: null # for fine-tuning, as in data=labelled
label_column: null
unlabelled: null
label_separators: null
detect_layout: null
document: line # what a document is: line (one row), paragraph (the rows between blank ones) or file (all rows)
keep_whitespace: null # keep line breaks and indentation; by default true, except with a word-level tokenizer or document=paragraph
val_fraction: null # the fraction that is held out for validation; by default 0.01, or 0.1 for fine-tuning
test_fraction: 0.0 # the fraction that is held out for a final test
train_all_words: true # move held-out text back to training if a word would otherwise fall below tokenizer.min_count
workers: null # the processes that tokenise a large corpus; by default one for each core
val_split: null # named splits of the data set, to use instead of val_fraction and test_fraction
test_split: null
