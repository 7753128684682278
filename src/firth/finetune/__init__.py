"""A classifier on top of a trained model, and its data."""

from firth.finetune.classifier import Classifier
from firth.finetune.data import Example, Labelled, LabelledData
from firth.finetune.eras import Eras
from firth.finetune.trained import Prediction, TextClassifier

__all__ = ["Classifier", "Eras", "Example", "Labelled", "LabelledData", "Prediction", "TextClassifier"]
