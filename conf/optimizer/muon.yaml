# Muon for the hidden matrices, at model.lr, and AdamW for all other parameters. You can also set:
#   momentum: 0.95
#   adamw_lr_ratio: 1.0 # AdamW's rate, as a share of model.lr
#   betas: [0.5, 0.999] # AdamW's
#   eps: 1.0e-5 # AdamW's
#   exclude: [embed, approximation, head, bias, wte, wpe] # a matrix with one of these in its name is left to AdamW
_target_: firth.training.Muon
_partial_: true
