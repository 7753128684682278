# @package _global_
# Predicts a label, several labels or a number for a text or a pair of texts.
defaults:
  - /family/finetuning
  - _self_
  - override /data: labelled

model:
  _target_: firth.finetune.Classifier
  task: auto # classes, multilabel or regression; auto infers the task from the labels, and stops if they are ambiguous
  pooling: null # mean; cls, the default for a pretrained model; or sentence, the default for a frozen sentence-transformers model
  max_len: null # in tokens; by default 512, or the model's own length with pooling=sentence; a longer text is read in windows
  word_dropout: null # the share of a text's words and n-grams that a step leaves out when word vectors are trained; by default 0.5, or 0.2 with init_from
  # With no init_from, the classifier learns word vectors from its own text.
  dim: null # their length; by default 100
  subwords: null # character n-grams have vectors too; by default true
  word_ngrams: null # runs of up to this many words have their own vectors; by default 2, and 1 means none
