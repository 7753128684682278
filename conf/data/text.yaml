# Your own text: plain, or in JSON Lines, CSV, TSV or Parquet. Compression and archives are unpacked.
_target_: firth.corpus.TextFiles
path: null # a file, a folder, a glob, a URL, - for standard input, or a list of them
encoding: utf-8
format: auto # text, jsonl, csv, tsv or parquet; auto detects the format; guess also reads ambiguous files as tables, and accepts a folder with test files
column: null # the text column of a table: its name, or its number from 1 if there is no header; by default a column with a name such as "text"
document: line # what a document is: line (or a table's row), paragraph (the lines between blank ones) or file
keep_whitespace: null # keep line breaks and indentation; by default true, except with a word-level tokenizer or document=paragraph
literal: false # true reads each cell as plain text and each row as data, even a printed list or a repeated header
val_fraction: 0.01 # the fraction of the text that is held out for validation
test_fraction: 0.0 # the fraction that is held out for a final test
train_all_words: true # move held-out text back to training if a word would otherwise fall below tokenizer.min_count
workers: null # the processes that tokenise a large corpus; by default one for each core
val_path: null # separate files, to use instead of val_fraction and test_fraction
test_path: null
