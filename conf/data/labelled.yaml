# Examples for fine-tuning: CSV, TSV, JSON Lines, Parquet, fastText's format, CoNLL, CoNLL-U or SQuAD's layout.
_target_: firth.finetune.Labelled
path: null # as for data=text; a folder with files named train, dev and test gives all three splits
encoding: utf-8
format: auto # jsonl, csv, tsv or parquet; auto goes by the name and the content
column: null # a name, or with no header a number from 1; by default an evident one such as "text"
pair_column: null # the second text; by default an evident one such as "sentence2", if there is any
label_column: null # by default an evident one such as "label"; or a list, with a column of 0 and 1 for each label
merge_labels: true # labels that differ only in letter case, or as 1 and 1.0, are one class
val_fraction: 0.1 # the share of each label that is held out for validation
test_fraction: 0.0 # and for one final test
val_path: null # separate files, which take the place of the share
test_path: null
