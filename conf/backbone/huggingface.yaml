# A pretrained BERT or GPT-2 from `transformers`. With init_from=hf://NAME, the run inherits this backbone and its settings.
_target_: firth.transformer.HuggingFace
