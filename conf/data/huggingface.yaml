# A data set of the `datasets` library.
_target_: firth.corpus.HuggingFaceDataset
path: null # a name on the hub, a folder of data files, or a folder from save_to_disk
subset: null # for a data set that has several configurations
split: train
column: null # by default an evident one such as "text"
pair_column: null # for fine-tuning, as in data=labelled
label_column: null
unlabelled: null
label_separators: null
detect_layout: null
document: line # line for each row, paragraph for the rows between blank ones, or file for them all
keep_whitespace: null # keep line breaks and indentation; by default with any tokenizer but those of words, except in paragraphs
val_fraction: null # the share that is held out for validation; by default 0.01, or 0.1 for fine-tuning
test_fraction: 0.0 # and for one final test
train_all_words: true # a word that meets tokenizer.min_count is trained on, even if it fell in a held-out share
val_split: null # splits of its own, which take the place of the share
test_split: null
