"""Models that fine-tune a pretrained model for a task, and the readers of their labelled data."""

from firth.finetune.classifier import Classifier
from firth.finetune.data import Labelled
from firth.finetune.eras import Eras
from firth.finetune.examples import Example
from firth.finetune.loader import LabelledData
from firth.finetune.qa import QA
from firth.finetune.tagger import Tagger
from firth.finetune.trained import Prediction, QuestionAnswerer, TextClassifier, TokenTagger

__all__ = [
    "QA",
    "Classifier",
    "Eras",
    "Example",
    "Labelled",
    "LabelledData",
    "Prediction",
    "QuestionAnswerer",
    "Tagger",
    "TextClassifier",
    "TokenTagger",
]
