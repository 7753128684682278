# Muon for the hidden matrices, at model.lr, and AdamW for all other parameters.
_target_: firth.training.Muon
_partial_: true
momentum: 0.95
adamw_lr_ratio: 1.0 # AdamW's rate, as a share of model.lr
betas: [0.9, 0.95] # AdamW's
exclude: [embed, approximation, head, bias, wte, wpe] # a matrix with one of these in its name is left to AdamW
