# Examples for fine-tuning: CSV, TSV, JSON Lines, Parquet, Arrow, fastText's format, CoNLL, CoNLL-U or SQuAD's layout.
_target_: firth.finetune.Labelled
path: null # as for data=text; a folder with files named train, dev and test gives all three splits
encoding: utf-8
format: auto # jsonl, csv, tsv or parquet; auto detects the format from the file's name and content
column: null # the text column: its name, or its number from 1 if there is no header; by default a column with a name such as "text"
pair_column: null # the second text; by default a column with a name such as "sentence2", if there is one
label_column: null # by default a column with a name such as "label"; a list names one 0/1 column for each label
sentence_column: null # for a tagger whose table has a row for each word; by default a column with a name such as "sentence_id"
start_column: null # the column with the start offset of each answer; by default "answer_start", if there is such a column
unlabelled: null # skip the rows with these labels, such as [NA,-1]; by default such markers are an error, and [] makes them ordinary labels
label_separators: null # the characters between the labels of a row; by default , ; and |, or a printed list or set
class_names: true # read a ClassLabel of the datasets library by its names, and not by its numbers
keep_whitespace: true # keep the line breaks within a text
detect_layout: true # detect headers, numbering and similar features in tagging and QA files, and reject an ambiguous layout
merge_labels: true # labels that differ only in letter case, or as 1 and 1.0, are one class
literal: false # true reads each cell as plain text and each row as data, even a printed list or a repeated header
val_fraction: 0.1 # the fraction of each class that is held out for validation
test_fraction: 0.0 # the fraction that is held out for a final test
val_path: null # separate files, to use instead of val_fraction and test_fraction
test_path: null
