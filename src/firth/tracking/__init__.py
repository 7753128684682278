"""Experiment trackers, which receive a run's metrics and results in addition to metrics.csv."""

from firth.tracking.base import Findings, Tracker
from firth.tracking.tensorboard import TensorBoard
from firth.tracking.weights_and_biases import WeightsAndBiases

__all__ = ["Findings", "TensorBoard", "Tracker", "WeightsAndBiases"]
