"""The base class of the fine-tuned models, which put a new head on a pretrained encoder.

With layer-wise decay d (Yang et al. 2019), the layer that lies n below the head learns at the rate lr d^n. Each
layer has its own group in the optimiser, because Adam would undo any scaling of the gradients.

Shapes: C outputs.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from firth.core import checks, random
from firth.core.errors import FirthError
from firth.corpus.tokenizers.base import Tokenizer
from firth.finetune.data import Labelled
from firth.finetune.encoders import BagOfWords, ContentStream, Encoder
from firth.finetune.examples import Example
from firth.finetune.heads.base import Head, LinearHead
from firth.finetune.loader import NEEDS_LABELS, LabelledData
from firth.finetune.trained import Trained
from firth.finetune.warm_start import EncoderWarmStart
from firth.inference.batching import batched
from firth.inference.loading import load_for
from firth.training.accumulation import accumulate
from firth.training.data import CorpusData, Padding
from firth.training.module import BaseModule
from firth.training.optimizers import Factory, Joint
from firth.training.records import Setup, Step, Sums
from firth.training.row_adagrad import RowAdagrad
from firth.transformer import Backbone, Shape, TransformerXL
from firth.transformer.backbones.traits import Traits

_BATCH, _BATCH_FOR_ROWS = 32, 128
_FIRST_SUM = 1e-8  # of Adagrad; the gradient of a mean loss for one row is small


class FineTuned(BaseModule):
    """A pretrained encoder with a head for a task.

    Args:
        init_from: The pretrained model or word vectors.
        frozen: Whether to train only the head. By default, only a tagger's word vectors are frozen.
        sparse, vectors_lr: Whether word vectors are trained by row-wise Adagrad, which updates only the rows of a
            batch, and its peak rate. If false, they are frozen by default, and otherwise trained like the head.
        pretrained: Whether to copy the weights. If false, only the shape and the tokenizer are kept, as a baseline.
        max_len, truncate: The most tokens to read at once, and whether to cut a longer text or read it in windows.
        lr, layer_decay: The head's peak learning rate, and each layer's rate as a share of the rate above it.
        warmup: The share of the run over which the learning rate rises.
        dropout, weight_decay, clip: The dropout rate, the weight decay and the largest gradient norm (0 for none).
        design, backbone: The architecture of a stored model. A new model derives it from `init_from` and the data.
        seed, fast, optimizer, scheduler: The arguments of `BaseModule`.
        micro_batch_size: The number of examples that a rank processes at once, to save memory.
    """

    default_max_len = 512
    trains_word_vectors = False  # by default; such a model also learns them itself if it has no `init_from`
    word_dropout: float | None = None
    lr: float
    task: str
    pooling: str | None = None
    encoder: Any

    def __init__(
        self,
        init_from: str | Path | None = None,
        *,
        frozen: bool | None = None,
        sparse: bool = True,
        vectors_lr: float | None = None,
        pretrained: bool = True,
        max_len: int | None = None,
        truncate: bool = False,
        dropout: float = 0.1,
        lr: float | None = None,
        layer_decay: float = 0.9,
        warmup: float = 0.1,
        weight_decay: float = 0.01,
        clip: float = 1.0,
        design: dict[str, Any] | None = None,
        seed: int = 0,
        fast: bool = True,
        backbone: Backbone | None = None,
        optimizer: Factory | None = None,
        scheduler: Factory | None = None,
        micro_batch_size: int | None = None,
    ) -> None:
        super().__init__(seed, fast, optimizer, scheduler)
        if not (init_from or self.trains_word_vectors) and design is None:
            raise FirthError("This model is built on a trained one. Add init_from=MODEL.")
        self.init_from, self.design = str(init_from) if init_from else None, design or {}
        self.sparse = checks.flag("model.sparse", sparse)
        self.vectors_lr = (
            None if vectors_lr is None else checks.number("model.vectors_lr", vectors_lr, positive=True)
        )
        self.frozen = None if frozen is None else checks.flag("model.frozen", frozen)
        self.pretrained = checks.flag("model.pretrained", pretrained)
        self.max_len: Any = checks.optional_integer("model.max_len", max_len, low=8)
        self.truncate = checks.flag("model.truncate", truncate)
        self.dropout = checks.number("model.dropout", dropout, below=1)
        self.lr = 0 if lr is None else checks.number("model.lr", lr, positive=True)
        self.layer_decay = checks.number("model.layer_decay", layer_decay, positive=True, below=2)
        self.warmup = checks.number("model.warmup", warmup, below=1)
        self.weight_decay = checks.number("model.weight_decay", weight_decay)
        self.clip = checks.number("model.clip", clip)
        self.micro_batch_size = checks.optional_integer("model.micro_batch_size", micro_batch_size)
        self.backbone: Backbone | None
        self.use_backbone(backbone)
        self._counting = True  # false while a rank runs a held-out batch that only pads its share

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"lr": self.lr or None}

    @property
    def traits(self) -> Traits:
        """Return the limits and defaults of the backbone, or the default traits for word vectors."""
        return self.backbone.traits if self.backbone else Traits()

    @property
    def trains_rows(self) -> bool:
        """Whether the model has word vectors that row-wise Adagrad trains."""
        return "words" in self.design["encoder"] and self.sparse and not self.frozen

    def use_backbone(self, backbone: Backbone | None) -> None:
        vars(self)["backbone"] = backbone  # not as a submodule: its weights are stored as the encoder's

    # What each task provides.

    @abstractmethod
    def trained(self) -> Trained[Any]:
        """Return the model wrapped for inference, as `firth.load` returns it."""

    @abstractmethod
    def plan(self, files: Labelled) -> dict[str, Any]:
        """Return the task's part of `design`, derived from the data."""

    @abstractmethod
    def make_head(self, counts_C: np.ndarray) -> Head: ...

    def design_from_text(self, data: LabelledData) -> None:
        """Choose the tokenizer and the `design` of a model that has no `init_from`."""
        raise NotImplementedError

    def choose_task(self, files: Labelled) -> None:
        files.use_task(self.task)

    def task_summary(self) -> str:
        return f"{len(self.labels):,} labels"

    def predictions(self, batch: Sequence[Example]) -> int:
        """Return the number of terms in the loss of a batch."""
        return len(batch)

    def loss_of(self, batch: Sequence[Example]) -> Tensor:
        return self.head.loss(self([row.texts for row in batch]), [row.label for row in batch])

    # Setting up.

    def prepare(self, data: CorpusData, setup: Setup) -> None:
        if isinstance(data.corpus, Labelled):
            self.choose_task(data.corpus)
        if not isinstance(data, LabelledData):
            raise FirthError(NEEDS_LABELS)
        warm_start, is_new, source = EncoderWarmStart(), not self.built_shapes, None
        if not (self.design and self.tokenizer):  # under a plain Trainer, nothing has designed the model yet
            if self.init_from:
                source = load_for("fine-tuning", self.init_from, False, *warm_start.accepts)
                warm_start.design(self, source, data)
            else:
                self.design_from_text(data)
        data.fill_defaults(_BATCH_FOR_ROWS if self.trains_rows else _BATCH)
        super().prepare(data, setup)
        if is_new and source is not None:
            warm_start.copy_weights(self, source, data)
        if self.trains_rows:  # a dense gradient gives the same steps, and any backend or callback can read it
            is_plain = setup.ranks == 1 and not (setup.gradient_user or self.micro_batch_size)
            self.encoder.embedding.sparse = is_plain and not torch.backends.mps.is_available()

    def build(self, counts_V: np.ndarray, empty: bool) -> None:
        self.labels, self.max_len = self.design["labels"], self.max_len or self.default_max_len
        self.encoder = self.make_encoder(dict(self.design["encoder"]), self.design["pairs"])
        if self.frozen:
            getattr(self.encoder, "backbone", self.encoder).requires_grad_(False)
        self.head = self.make_head(counts_V)
        if self.traits.head_std and isinstance(self.head, LinearHead):
            nn.init.normal_(self.head.weight, std=self.traits.head_std)
            if self.pooling == "cls" and not self.traits.output_bias:
                self.head.bias.requires_grad_(False).zero_()

    def make_encoder(self, shape: dict[str, Any], pairs: bool) -> Encoder:
        seed = random.key(self.seed, "weights")
        if "words" in shape:
            encoder = BagOfWords(shape, pairs, (self.trains_rows and self.word_dropout) or 0)
            std, generator = 0.01 if "word_ngrams" in shape else 0.1, torch.Generator().manual_seed(seed)
            nn.init.normal_(encoder.embedding.weight, std=std, generator=generator)
            return encoder
        ordered, init = shape.pop("ordered"), shape.pop("init", "paper")
        backbone = self.backbone or TransformerXL()
        segmented = shape.pop("segmented", pairs or self.pooling == "cls")
        pooler = shape.pop("pooler", backbone.traits.pooler if self.pooling == "cls" else None)
        dropout = 0 if self.frozen else self.dropout
        backbone.build(Shape(**shape, dropout=dropout), seed, init)
        output_dropout = 0 if backbone.traits.drops_output else dropout
        return ContentStream(
            backbone, ordered, self.pooling, self.max_len, segmented, pooler, output_dropout, self.truncate
        )

    def metadata(self) -> dict[str, Any]:
        return {"tokenizer_size": self.tokenizer.size if self.tokenizer else None}

    def set_tokenizer(self, tokenizer: Tokenizer, metadata: Mapping[str, Any]) -> bool:
        self.tokenizer = tokenizer
        return tokenizer.size == metadata.get("tokenizer_size", tokenizer.size)

    def chance_loss(self) -> float:
        return self.head.chance_loss()

    # Training.

    def make_optimizer(
        self, lr_scales: Mapping[nn.Parameter, float] | None = None, without: Sequence[Tensor] = ()
    ) -> torch.optim.Optimizer:
        stages = [list(self.head.parameters()), *reversed(self.encoder.stages())]
        scales = {weight: self.layer_decay**depth for depth, stage in enumerate(stages) for weight in stage}
        if not self.trains_rows:
            return super().make_optimizer(lr_scales or scales, without)
        table = self.encoder.embedding.weight
        rows = RowAdagrad([table], self.vectors_lr or self.lr, _FIRST_SUM)
        return Joint(super().make_optimizer(lr_scales or scales, [*without, table]), rows)

    def transfer_batch_to_device(self, batch: Any, *_: Any) -> Any:
        return batch  # it holds only strings, which Lightning would search one by one for tensors

    def compute_loss(self, batch: list[Example]) -> Step:
        parts = self._micro_batches(batch[self.ranks.share(len(batch))])
        predictions = self.predictions(batch)
        losses = (self.loss_of(part) / predictions for part in parts)
        loss = next(losses) if len(parts) == 1 else accumulate(self, losses)
        return Step(loss, loss.detach() * predictions, predictions, len(batch))

    def _micro_batches(self, rows: list[Example]) -> list[list[Example]]:
        return batched(rows, self.micro_batch_size or len(rows))

    # Validation.

    def evaluate(self, batch: list[Example]) -> Sums:
        output = torch.cat([self([row.texts for row in part]) for part in self._micro_batches(batch)])
        return self.head.evaluate(output, [row.label for row in batch], self._counting)

    def validation_step(self, batch: Any, *_: int) -> None:
        if not self.held_out:  # a validation or a test has just begun
            self.head.reset()
        self._counting = not isinstance(batch, Padding)
        super().validation_step(batch)

    def summarise(self, means: dict[str, float]) -> dict[str, float]:
        scores = {name: mean for name, mean in means.items() if mean or name != "unknown_tags"}
        return scores | self.head.scores()
