# Text that is already tokenised: datatrove's .ds shards, or nanoGPT's .bin files. It needs tokenizer=pretrained.
_target_: firth.corpus.TokenFiles
path: null # a file, a folder, a glob, or a list of them
end_token: null # the token that ends a document in the files; by default one with a usual name, such as <|endoftext|>
val_fraction: 0.01 # the fraction at the end of each file that is held out for validation
test_fraction: 0.0 # the fraction that is held out for a final test
val_path: null # separate files, to use instead of val_fraction and test_fraction
test_path: null
