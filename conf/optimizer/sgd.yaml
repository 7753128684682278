# Plain SGD, with model.lr and model.weight_decay. Set any other argument, as in optimizer.momentum=0.9.
_target_: torch.optim.SGD
_partial_: true
