# Your own text: plain, or in JSON Lines, CSV, TSV or Parquet. Compression and archives are unpacked.
_target_: firth.corpus.TextFiles
path: null # a file, a folder, a glob, a URL, - for standard input, or a list of them
encoding: utf-8
format: auto # text, jsonl, csv, tsv or parquet; auto goes by the name and the content, and guess takes a doubtful file for a table, and a folder with test files whole
column: null # of a table: a name, or with no header a number from 1; by default an evident one such as "text"
document: line # a line or row, a paragraph between blank lines, or a file
keep_whitespace: null # keep line breaks and indentation; by default with any tokenizer but those of words, except in paragraphs
literal: false # true reads each cell as plain text and each row as data, even a printed list or a repeated header
val_fraction: 0.01 # the share of the text that is held out for validation
test_fraction: 0.0 # and for one final test
train_all_words: true # a word that meets tokenizer.min_count is trained on, even if it fell in a held-out share
val_path: null # separate files, which take the place of the share
test_path: null
