# The tokenizer of the model in init_from. For word vectors, you can override the settings below.
_target_: null
min_count: null
max_words: null
lowercase: null
phrases: null
segment: null
keep_invisible: null
