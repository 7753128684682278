# @package _global_
# Masked tokens are predicted from all the others, independently.
defaults:
  - /family/transformer
  - _self_

model:
  _target_: firth.transformer.Masked
  k: ${oc.select:size.masked_k,6} # one token in k is a target
  spans: false # mask spans of whole words instead of single tokens
  sequential: false # also validate by unmasking the gaps one token at a time, with a forward pass for each token
