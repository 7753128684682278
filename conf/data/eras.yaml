# Sentences of the State of the Union addresses, each with its half-century as the label, for model=classifier.
_target_: firth.finetune.Eras
sentences: 1200 # training sentences per era; validation has a sixth as many, and the test has half as many
