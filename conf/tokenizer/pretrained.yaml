# A tokenizer that already exists.
_target_: firth.corpus.PretrainedTokenizer
name: null # a tokenizer.json, a folder that holds one, or a model on the Hugging Face hub
