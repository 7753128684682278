# Examples for fine-tuning: CSV, TSV, JSON Lines, Parquet, Arrow, fastText's format, CoNLL, CoNLL-U or SQuAD's layout.
_target_: firth.finetune.Labelled
path: null # as for data=text; a folder with files named train, dev and test gives all three splits
encoding: utf-8
format: auto # jsonl, csv, tsv or parquet; auto goes by the name and the content
column: null # a name, or with no header a number from 1; by default an evident one such as "text"
pair_column: null # the second text; by default an evident one such as "sentence2", if there is any
label_column: null # by default an evident one such as "label"; or a list, with a column of 0 and 1 for each label
sentence_column: null # for a tagger whose table has a row for each word; by default an evident one such as "sentence_id"
start_column: null # where a question's answer starts; by default "answer_start", if there is such a column
unlabelled: null # labels such as [NA,-1] whose rows are left out; by default such markers are refused, and with [] they are labels
label_separators: null # the characters between the labels of a row; by default , ; and |, or a printed list or set
class_names: true # read a ClassLabel of the datasets library by its names, and not by its numbers
keep_whitespace: true # keep the line breaks within a text
detect_layout: true # recognise headers, numbering and the like in tagged files and questions, and refuse a doubtful layout
merge_labels: true # labels that differ only in letter case, or as 1 and 1.0, are one class
literal: false # true reads each cell as plain text and each row as data, even a printed list or a repeated header
val_fraction: 0.1 # the share of each label that is held out for validation
test_fraction: 0.0 # and for one final test
val_path: null # separate files, which take the place of the share
test_path: null
