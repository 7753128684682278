# Muon for the hidden matrices, at model.lr, and AdamW for all other parameters. You can also set:
#   momentum: 0.95
#   adamw_lr_ratio: 1.0 # AdamW's learning rate, as a multiple of model.lr
#   betas: [0.5, 0.999] # for AdamW
#   eps: 1.0e-5 # for AdamW
#   exclude: [embed, approximation, head, bias, wte, wpe] # AdamW trains any matrix whose name contains one of these
_target_: firth.training.Muon
_partial_: true
