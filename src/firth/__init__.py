"""Self-supervised text representations. `firth.train(texts)` trains a model, and `firth.load(MODEL)` opens one."""

from typing import TYPE_CHECKING

from firth.core.errors import FirthError
from firth.core.extras import imported_on_use
from firth.inference.loading import load
from firth.inference.word_vectors import WordVectors
from firth.storage.folder import save

if TYPE_CHECKING:
    from firth.api import train
    from firth.finetune import QuestionAnswerer, TextClassifier, TokenTagger
    from firth.inference.language_model import LanguageModel

__version__ = "0.1.0"
__all__ = ["FirthError", "WordVectors", "load", "save"]
# These are imported lazily, so that using word vectors does not import torch.
__all__ += ["LanguageModel", "QuestionAnswerer", "TextClassifier", "TokenTagger", "train"]
__getattr__ = imported_on_use(
    LanguageModel="firth.inference.language_model",
    QuestionAnswerer="firth.finetune",
    TextClassifier="firth.finetune",
    TokenTagger="firth.finetune",
    train="firth.api",
)
