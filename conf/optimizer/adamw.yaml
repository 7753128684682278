# AdamW, with model.lr, model.weight_decay and eps=1e-6. Set any other argument, as in optimizer.betas=[0.9,0.95].
_target_: torch.optim.AdamW
_partial_: true
