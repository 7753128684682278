"""Models that fine-tune a pretrained model for a task, and the readers of their labelled data."""

from typing import TYPE_CHECKING

from firth.core.extras import imported_on_use

if TYPE_CHECKING:
    from firth.finetune.classifier import Classifier
    from firth.finetune.data import Labelled
    from firth.finetune.eras import Eras
    from firth.finetune.examples import Example
    from firth.finetune.loader import LabelledData
    from firth.finetune.predictions import Prediction
    from firth.finetune.qa import QA
    from firth.finetune.tagger import Tagger
    from firth.finetune.trained import QuestionAnswerer, TextClassifier, TokenTagger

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

# A loaded model needs few of these, so each is imported when it is first used.
__getattr__ = imported_on_use(
    Classifier="firth.finetune.classifier",
    Eras="firth.finetune.eras",
    Example="firth.finetune.examples",
    Labelled="firth.finetune.data",
    LabelledData="firth.finetune.loader",
    Prediction="firth.finetune.predictions",
    QA="firth.finetune.qa",
    QuestionAnswerer="firth.finetune.trained",
    Tagger="firth.finetune.tagger",
    TextClassifier="firth.finetune.trained",
    TokenTagger="firth.finetune.trained",
)
