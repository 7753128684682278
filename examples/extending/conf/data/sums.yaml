# Made-up additions.
_target_: sums.Sums
lines: 20000
val_fraction: 0.02
