# Weights & Biases. Without an API key, it records offline, in the run folder.
_target_: firth.tracking.WeightsAndBiases
project: firth
entity: null # a user or a team; by default your own
group: null # in a sweep, by default a name for the sweep
name: null # by default the name of the run folder, or in a sweep the settings that vary
tags: []
mode: null # online, offline or disabled; by default W&B's own setting
log_model: false # also upload the model folder, as an artifact
