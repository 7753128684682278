# TensorBoard's event files, in the run folder.
_target_: firth.tracking.TensorBoard
