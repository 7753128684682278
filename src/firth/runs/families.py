"""What a run needs to know about each family of models, beyond their LightningModules."""

from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar, cast

import numpy as np

from firth.core.devices import fast_precision
from firth.core.errors import FirthError
from firth.finetune.loader import LabelledData
from firth.finetune.module import FineTuned
from firth.finetune.warm_start import EncoderWarmStart
from firth.runs.report import exhibits
from firth.runs.report.embedding_map import ReportData
from firth.training.data import CorpusData
from firth.training.module import BaseModule
from firth.training.optimizers import configure_for_trial
from firth.training.warm_start import WarmStart
from firth.transformer import Transformer
from firth.transformer.data import TransformerData
from firth.transformer.flops import steps_within
from firth.transformer.learning_rates import uses_muon
from firth.transformer.warm_start import TransformerWarmStart
from firth.word2vec import Word2Vec
from firth.word2vec.warm_start import WordVectorsWarmStart

Model = TypeVar("Model", bound=BaseModule)


class Family(ABC, Generic[Model]):
    unit: str  # the unit of its throughput
    warm_start: WarmStart[Model]
    keeps_best = False  # whether a run saves the weights of its best validation instead of its last

    @abstractmethod
    def default_steps(self, model: Model, data: CorpusData, steps_per_epoch: int) -> int:
        """Return the length of a run that sets no limit."""

    @abstractmethod
    def summary(self, model: Model) -> str:
        """Return a few words about the built model, for the start of the log."""

    def design(self, model: Model, data: CorpusData) -> None:
        """Give a model that has no `init_from` whatever it needs in order to be built."""

    def trainer_defaults(self, model: Model, steps: int, device: str) -> dict[str, Any]:
        """Return the arguments of the Trainer for a run of this length."""
        return {}

    def prefers_cpu(self, model: Model) -> bool:
        """Return whether `hardware=auto` should choose the CPU even if there is a GPU."""
        return False

    def report_data(self, model: Model, data: CorpusData) -> ReportData:
        """Return what the report and the trackers show of the trained model."""
        return ReportData([], [], np.empty((0, 0)), {})


class WordVectorFamily(Family[Word2Vec]):
    unit, warm_start = "words", WordVectorsWarmStart()

    def default_steps(self, model: Word2Vec, data: CorpusData, steps_per_epoch: int) -> int:
        return 5 * steps_per_epoch

    def summary(self, model: Word2Vec) -> str:
        assert model.plan
        words = model.embedding.num_embeddings
        ngrams = f" with {len(model.embedding.weight) - words:,} n-grams" if model.subwords else ""
        engine = f"{model.engine} engine with {model.plan.optimizer_name}"
        return f"{words:,} vectors of {model.dim}{ngrams}, {type(model.approximation).__name__}, {engine}"

    def prefers_cpu(self, model: Word2Vec) -> bool:
        return bool(model.plan and model.plan.engine.prefers_cpu)

    def report_data(self, model: Word2Vec, data: CorpusData) -> ReportData:
        return exhibits.word_vector_data(model)


class TransformerFamily(Family[Transformer]):
    unit, warm_start = "tokens", TransformerWarmStart()

    def default_steps(self, model: Transformer, data: CorpusData, steps_per_epoch: int) -> int:
        if model.flops_budget:
            return steps_within(model, cast(TransformerData, data), model.flops_budget)
        # The paper trains for 40 epochs, in which Muon would memorise a small corpus.
        epochs = model.backbone.traits.max_epochs or (5 if uses_muon(model) else 40)
        return min(model.default_steps, epochs * steps_per_epoch)

    def summary(self, model: Transformer) -> str:
        size, optimizer = sum(own.numel() for own in model.parameters()), configure_for_trial(model)
        method = f", {type(optimizer).__name__} at a rate of {model.lr:.3g}" if optimizer else ""
        return f"{size:,} parameters{method}"

    def trainer_defaults(self, model: Transformer, steps: int, device: str) -> dict[str, Any]:
        return {"precision": fast_precision(device), "val_check_interval": min(-(-steps // 5), 2000)}

    def report_data(self, model: Transformer, data: CorpusData) -> ReportData:
        return exhibits.language_model_data(model, cast(TransformerData, data))


class FineTunedFamily(Family[FineTuned]):
    unit, warm_start, keeps_best = "examples", EncoderWarmStart(), True

    def design(self, model: FineTuned, data: CorpusData) -> None:
        if isinstance(data, LabelledData):
            model.design_from_text(data)

    def default_steps(self, model: FineTuned, data: CorpusData, steps_per_epoch: int) -> int:
        epochs = 10 if model.frozen or model.trains_rows else model.traits.finetuning_epochs
        return max(epochs, -(-200 // steps_per_epoch)) * steps_per_epoch

    def summary(self, model: FineTuned) -> str:
        if not model.init_from:
            rows = len(model.encoder.embedding.weight)
            return f"{model.task_summary()}, learning {rows:,} vectors of words and n-grams"
        return f"{model.task_summary()}, {'a frozen' if model.frozen else 'fine-tuning the'} model"

    def trainer_defaults(self, model: FineTuned, steps: int, device: str) -> dict[str, Any]:
        return {"precision": fast_precision(device) if hasattr(model.encoder, "backbone") else None}


_FAMILIES: dict[type, Family[Any]] = {
    Word2Vec: WordVectorFamily(),
    Transformer: TransformerFamily(),
    FineTuned: FineTunedFamily(),
}


def family_of(kind: type) -> Family[Any]:
    """Return the family of a class of models."""
    for base, family in _FAMILIES.items():
        if issubclass(kind, base):
            return family
    raise FirthError(
        f"{kind.__name__} cannot serve as model: it is no word2vec, Transformer or fine-tuned model."
    )
