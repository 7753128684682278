# A published BERT or GPT-2, from `transformers`. init_from=hf://NAME chooses it, and brings its settings.
_target_: firth.transformer.HuggingFace
