"""What the objectives share: the backbone, the output layer, the memory and validation.

An objective only says what the backbone is fed, in which factorisation order, and where the targets are.

Shapes: B rows of T tokens, with at most P targets in a row and N in all; width D; V ids.
"""

import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from firth.approximation import Approximation, Softmax
from firth.core import checks, random
from firth.core.devices import fast_precision, send
from firth.core.errors import FirthError
from firth.corpus.store import Stream
from firth.corpus.tokenizer import Tokenizer
from firth.training.accumulation import accumulate
from firth.training.data import batches_done
from firth.training.learner import Learner, Sums
from firth.training.muon import Muon
from firth.training.optimizers import Factory, configure_for_trial
from firth.training.records import Setup, Showcase, Step
from firth.transformer import recipe
from firth.transformer.backbones.base import PADDING, Backbone, Memory, Queries, Shape, Tokens, remember
from firth.transformer.backbones.transformer_xl import TransformerXL
from firth.transformer.data import LONGEST_ROW, HeldOut, TransformerData, held_out_text
from firth.transformer.generation.predictors import AnyOrder, NextToken, Predictor, Unmasking
from firth.transformer.generation.windows import InWindows, NextTokenInWindows
from firth.transformer.inheritance import FromTransformer
from firth.transformer.showcase import showcase
from firth.transformer.text import Columns, Task, Text, framed
from firth.transformer.vocabulary import Vocabulary

_MOST_PARAMETERS = 20_000_000_000  # each rank holds the whole model
_ALIASES = {"make_task": "pose", "make_gap_task": "pose_gaps", "make_held_out_task": "pose_held_out"}


class Transformer(Learner):
    """The settings are explained in `conf/family/transformer.yaml`.

    The defaults are the shape of `size=tiny` and the method of `experiment=paper`.
    """

    kind = "language-model"
    inheritance = FromTransformer()
    reads_queries: ClassVar[bool] = False
    """Whether predictions come from the query stream."""
    true_likelihood = False
    """Whether every token is predicted, by the chain rule."""

    ordered_context = False
    """If true, context tokens attend only to earlier tokens of the factorisation order."""
    seq_len = 64
    """Of the rows that it was trained on."""
    predicts = True
    """False for a published model that comes without its output layer."""

    lr: float
    data: TransformerData
    vocabulary: Vocabulary
    unigram_nll_V: Tensor

    def __init__(
        self,
        approximation: Approximation | None = None,
        *,
        layers: int = 2,
        dim: int = 128,
        heads: int = 4,
        inner_dim: int | None = None,
        dropout: float = 0.0,
        mem_len: int = 0,
        init: str = "local",
        lr: float | None = 2e-3,
        warmup: float = 0.05,
        weight_decay: float = 0.01,
        clip: float = 1.0,
        default_steps: int = 2000,
        micro_batch_size: int | None = None,
        activation_checkpointing: bool = False,
        compile: bool = False,
        seed: int = 0,
        backbone: Backbone | None = None,
        optimizer: Factory | None = None,
        scheduler: Factory | None = None,
    ) -> None:
        super().__init__(seed, optimizer, scheduler)
        self.approximation = Softmax() if approximation is None else approximation
        checks.instance("The approximation", self.approximation, Approximation, "Softmax()")
        self.approximation.default_to(exclude="none", noise_words=64)
        if self.approximation.settings().get("exclude") == "window":
            raise FirthError("A Transformer has no window. Set approximation.exclude to none or target.")
        self.backbone = TransformerXL() if backbone is None else backbone
        checks.instance("The backbone", self.backbone, Backbone, "TransformerXL()")
        self.layers = checks.integer("model.layers", layers, high=1000)
        self.heads = checks.integer("model.heads", heads)
        self.dim = checks.integer("model.dim", dim, high=100_000)
        if dim % heads or dim % 2:
            raise FirthError(f"model.dim={dim} must be even, and a multiple of model.heads={heads}.")
        self.inner_dim = 4 * dim if inner_dim is None else checks.integer("model.inner_dim", inner_dim)
        if (size := layers * dim * (5 * dim + 2 * self.inner_dim)) > _MOST_PARAMETERS:
            raise FirthError(
                f"That model would have {size:,} parameters, and the limit is {_MOST_PARAMETERS:,}. "
                "Lower model.layers, model.dim or model.inner_dim."
            )
        self.dropout = checks.number("model.dropout", dropout, below=1)
        self.mem_len = checks.integer("model.mem_len", mem_len, low=0, high=LONGEST_ROW)
        self.backbone.check_suits(self.true_likelihood and not self.reads_queries, self.mem_len)
        self.init = checks.choice("model.init", init, ("local", "paper"))
        self._lr_is_open = lr is None
        self.lr = recipe.adamw_lr(dim) if lr is None else checks.number("model.lr", lr, positive=True)
        self.warmup = checks.number("model.warmup", warmup, below=1)
        self.weight_decay = checks.number("model.weight_decay", weight_decay)
        self.clip = checks.number("model.clip", clip)
        self.default_steps = checks.integer("model.default_steps", default_steps)
        if micro_batch_size is not None:
            checks.integer("model.micro_batch_size", micro_batch_size)
        self.micro_batch_size = micro_batch_size
        self.activation_checkpointing = checks.flag(
            "model.activation_checkpointing", activation_checkpointing
        )
        self.compile_layers = checks.flag("model.compile", compile)
        self.memory: Memory | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        """Each hook that makes a task has a second name. A subclass may define, and call, either."""
        super().__init_subclass__(**options)
        for names in _ALIASES.items():
            hook = next(vars(base)[name] for base in cls.__mro__ for name in names if name in vars(base))
            for name in names:
                setattr(cls, name, hook)

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"compile": self.compile_layers}  # nn.Module has a method of that name

    # What each objective provides.

    @abstractmethod
    def make_task(self, text: Text, random: Generator) -> Task:
        """The training task on a batch."""

    @abstractmethod
    def make_gap_task(self, text: Text, gap_BT: np.ndarray, random: Generator) -> Task:
        """The task of predicting the given tokens."""

    def make_held_out_task(self, text: Text, random: Generator) -> Task:
        return self.make_task(text, random)

    pose, pose_gaps, pose_held_out = make_task, make_gap_task, make_held_out_task

    def lay_out(
        self, columns: Columns, target_BT: np.ndarray, read_BP: np.ndarray, context_T: np.ndarray
    ) -> Columns:
        """It may add columns after the text's. `context_T` is the place in the order that context has."""
        return columns

    def predictor(self) -> Predictor:
        """How `score`, `fill`, `generate` and `embed` use the model."""
        if self.backbone.published and (self.reads_queries or self.true_likelihood):
            return (InWindows if self.reads_queries else NextTokenInWindows)(self)
        return (AnyOrder if self.reads_queries else NextToken if self.true_likelihood else Unmasking)(self)

    def untrained_for(self, order: str, share: float) -> str | None:
        """Why it may be poor at predicting such a share of a text, in a named order or in "gaps", if it may."""
        return None

    # Setting up.

    def build(self, counts_V: np.ndarray, empty: bool) -> None:
        shape = Shape(len(counts_V), self.dim, self.layers, self.heads, self.inner_dim, self.dropout)
        self.backbone.build(shape, random.key(self.seed, "weights"), self.init)
        self.backbone.prepare_to_train(self.activation_checkpointing)
        if empty:
            self.approximation.build_empty(counts_V, self.dim)
        else:
            self.approximation.build(counts_V, self.dim, self.seed)
        share_V = torch.tensor((counts_V + 1) / (counts_V + 1).sum())  # held-out text has unseen tokens
        self.register_buffer("unigram_nll_V", -share_V.log().float(), persistent=False)
        self.approximation.tie(self.backbone.embedding.weight, -self.unigram_nll_V)
        if not self.backbone.output_bias and type(self.approximation) is Softmax:
            assert self.approximation.bias is not None
            self.approximation.bias.requires_grad_(False).zero_()
        self.backbone.tied = self.approximation.weight is self.backbone.embedding.weight

    def resolve_defaults(self, data: TransformerData, setup: Setup) -> None:
        data.check_length(self.mem_len)
        self.vocabulary, self.seq_len = data.vocabulary, data.seq_len
        if self.backbone.published:
            data.check_plain_rows(self.reach)
        self.backbone.freeze_unused(queries=self.reads_queries, segments=data.pairs)
        if self._lr_is_open and self._uses_muon():
            self.lr = recipe.muon_lr(self.dim)
        self._lr_is_open = False

    def _uses_muon(self) -> bool:
        return isinstance(configure_for_trial(self), Muon)  # a subclass may make its own optimiser

    def provenance(self) -> dict[str, Any]:
        return {"seq_len": self.seq_len} | ({} if self.predicts else {"predicts": False})

    def set_tokenizer(self, tokenizer: Tokenizer, provenance: Mapping[str, Any]) -> bool:
        self.tokenizer, self.vocabulary = tokenizer, Vocabulary(tokenizer)
        self.seq_len = checks.integer("seq_len", provenance.get("seq_len", self.seq_len))
        self.predicts = provenance.get("predicts", True)
        return self.vocabulary.size == len(self.counts_V)

    def trainer_defaults(self, steps_per_epoch: int, steps: int | None, device: str) -> dict[str, Any]:
        # 40 is the paper's number of passes. In as many, Muon learns a small corpus by heart.
        epochs = 3 if self.backbone.published else 5 if self._uses_muon() else 40
        length = steps or min(self.default_steps, epochs * steps_per_epoch)
        return {
            "max_steps": length,
            "precision": fast_precision(device),
            "val_check_interval": min(-(-length // 5), 2000),
        }

    def outline(self) -> str:
        optimizer = configure_for_trial(self)
        return super().outline() + (
            f", {type(optimizer).__name__} at a rate of {self.lr:.3g}" if optimizer else ""
        )

    def showcase(self, data: TransformerData) -> Showcase:
        return showcase(self, data)

    def chance_loss(self) -> float:
        # A published model that is given a new objective is sure of its wrong answers at first.
        return self.approximation.chance_loss() * (2 if self.backbone.published else 1)

    # From a task to the vectors that predict its targets.

    def forward(
        self, text: Text, task: Task, memory: Memory | None = None, reuse_len: int | None = None
    ) -> tuple[Tensor, Memory | None]:
        """The vectors (ND) in the order of `text.ids_BT[task.target_BT]`, and the memory for the next text."""
        text, task = framed(text, task, self._frame, self.reads_queries)
        target_BT, length = task.target_BT, task.target_BT.shape[1]
        # What will be remembered must not see what the next step predicts again.
        context_T = (task.order_BT.max() + 1) * (np.arange(length) >= (reuse_len or length))
        columns = _columns(text, task.input_BT, task.order_BT + context_T)

        # Indices are worked out on the host: a boolean index would make the device report its count.
        read_BP = np.argsort(~target_BT, 1, kind="stable")[:, : max(1, target_BT.sum(1).max())]
        wanted_N = np.flatnonzero(np.take_along_axis(target_BT, read_BP, 1))
        tokens = self._sent(self.lay_out(columns, target_BT, read_BP, context_T))
        if self.reads_queries:
            order_BP = np.take_along_axis(columns.order_BT, read_BP, 1)
            reading: dict[str, Any] = {"queries": Queries(self._send(read_BP), self._send(order_BP))}
        else:
            reading = {"read_BP": None if target_BT.all() else self._send(read_BP)}
        hidden_BPD, inputs = self.backbone(tokens, memory=memory, **reading)
        hidden_ND = self.backbone.readout(hidden_BPD.flatten(0, 1).index_select(0, self._send(wanted_N)))
        return hidden_ND, remember(memory, inputs, tokens, self.mem_len, min(reuse_len or length, length))

    def tokens_of(self, text: Text, task: Task) -> Tokens:
        """What the backbone is fed for the content stream alone."""
        text, task = framed(text, task, self._frame, queries=False)
        return self._sent(_columns(text, task.input_BT, task.order_BT))

    @property
    def reach(self) -> int:
        """The most tokens of text that it reads at once, when it is used."""
        return self.backbone.max_length - len(self._frame) if self.backbone.published else self.seq_len

    @property
    def _frame(self) -> tuple[int, ...]:
        return self.vocabulary.frame if self.backbone.published else ()

    def _sent(self, columns: Columns) -> Tokens:
        return Tokens(*(None if array is None else self._send(array) for array in columns))  # type: ignore[arg-type]

    def _send(self, array: np.ndarray) -> Tensor:
        return send(torch.from_numpy(array.astype(np.int64)), self.device)

    # Training.

    def on_train_start(self) -> None:
        if any(isinstance(optimizer, Muon) for optimizer in self.trainer.optimizers):
            recipe.warn_if_too_low_for_muon(self.lr, self.dim)
        self.backbone.prepare_to_train(self.activation_checkpointing, self.compile_layers)
        if self.device.type == "cpu" and self.trainer.precision == "32-true" and not self.compile_layers:
            # Numba compiles or loads the kernels here, and not on the clock of the first step.
            self.backbone(Tokens(*[torch.zeros(1, 2, dtype=torch.long)] * 2))

    def on_train_end(self) -> None:
        self.backbone.prepare_to_train(
            self.activation_checkpointing
        )  # decoding would compile again and again

    def compute_loss(self, text: Text) -> Step:
        step, data = batches_done(self.trainer), self.data
        task = self.make_task(text, random.generator(self.seed, "task", step))
        targets = int(task.target_BT.sum())
        first_key = random.key(self.seed, "noise", step) >> 1
        key_BT = first_key + np.arange(text.ids_BT.size).reshape(text.ids_BT.shape)
        share = self.ranks.share(data.batch_size)
        text, task, key_BT = text[share], task[share], key_BT[share]
        size, memories = self.micro_batch_size or len(key_BT), []

        def micro_batch_losses() -> Iterator[Tensor]:
            for rows in (slice(first, first + size) for first in range(0, len(key_BT), size)):
                memory = self.memory and Memory(
                    self.memory.states_LBMD[:, rows], self.memory.present_BM[rows]
                )
                reuse_len = None if self.backbone.published else data.reuse_len  # it remembers nothing
                hidden_ND, memory = self(text[rows], task[rows], memory, reuse_len)
                memories.append(memory)
                label_N, key_N = (self._send(x[rows][task.target_BT[rows]]) for x in (text.ids_BT, key_BT))
                loss = self.approximation.total_loss(hidden_ND[:, None], label_N[:, None], key_B=key_N)
                yield loss / max(targets, 1)

        loss = next(micro_batch_losses()) if size >= len(key_BT) else accumulate(self, micro_batch_losses())
        if all(memories):
            states, present = zip(*memories, strict=True)
            self.memory = Memory(torch.cat(states, 1), torch.cat(present))
        return Step(loss, loss.detach() * targets, targets, data.batch_size * data.reuse_len)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["firth"]["memory"] = self.memory and [  # of the whole batch, for any number of ranks
            self.ranks.join(self.memory.states_LBMD, self.data.batch_size, 1),
            self.ranks.join(self.memory.present_BM, self.data.batch_size),
        ]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Under another batch size, the rows read other text, and the memory starts empty."""
        memory = checkpoint["firth"].get("memory")
        if memory and self.mem_len and len(memory[1]) == self.data.batch_size:
            (states_LBMD, present_BM), device = memory, self.trainer.strategy.root_device
            rows, latest = self.ranks.share(len(present_BM)), slice(-self.mem_len, None)
            self.memory = Memory(states_LBMD[:, rows, latest].to(device), present_BM[rows, latest].to(device))

    # Validation.

    def held_out_batches(self, stream: Stream, tokens: int) -> list[HeldOut]:
        return held_out_text(stream, self.vocabulary, tokens)

    def evaluate(self, batch: HeldOut) -> Sums:
        """Each row is read from start to end, in windows, once for its own task and once for the gaps."""
        generator = random.generator(0, "held out", batch.key)
        values: dict[str, list[Tensor]] = defaultdict(list)
        memory, gap_memory, gap_nlls = None, None, []
        for text, gap_BT in batch.windows(self.seq_len):
            task = self.make_held_out_task(text, generator)
            hidden_ND, memory = self(text, task, memory)
            label_N = self._send(text.ids_BT[task.target_BT])
            log_prob_N, right_N = self.approximation.judge(hidden_ND, label_N)
            values["nll"].append(-log_prob_N)
            values["accuracy"].append(right_N)
            values["unigram_nll"].append(self.unigram_nll_V[label_N])
            hidden_ND, gap_memory = self(text, self.make_gap_task(text, gap_BT, generator), gap_memory)
            gap_nlls.append(self.nll_at(hidden_ND, text, gap_BT))

        sums: dict[str, Any] = {
            name: (torch.cat(parts).sum(), sum(map(len, parts))) for name, parts in values.items()
        }
        sums |= batch.by_gap_length(np.concatenate(gap_nlls, 1), "gap_nll")
        if self.vocabulary.lossless:  # every batch reports it, since the ranks add up the same scores
            sums["gap_bits_per_character"] = self._gap_bits(batch.common) if batch.common else (0.0, 0)
        if self.true_likelihood and self.vocabulary.lossless:
            rows = zip(batch.text.ids_BT, batch.text.present_BT, strict=True)
            characters = sum(len(self.vocabulary.decode(ids[present].tolist())) for ids, present in rows)
            sums["bits_per_character"] = (sums["nll"][0] / math.log(2), characters)
        return sums

    def _gap_bits(self, batch: HeldOut) -> tuple[float, int]:
        generator, memory, nats = random.generator(0, "common gaps", batch.key), None, 0.0
        for text, gap_BT in batch.windows(self.seq_len):
            hidden_ND, memory = self(text, self.make_gap_task(text, gap_BT, generator), memory)
            nats += self.nll_at(hidden_ND, text, gap_BT).sum()
        return nats / math.log(2), batch.gap_characters

    def evaluate_fully(self, batch: HeldOut) -> Sums:
        """With any scores that cost too much for a validation."""
        return self.evaluate(batch)

    def nll_at(self, hidden_ND: Tensor, text: Text, target_BT: np.ndarray) -> np.ndarray:
        """Each target's -log p in its place, as BT, with 0 elsewhere."""
        log_prob_N, _ = self.approximation.judge(hidden_ND, self._send(text.ids_BT[target_BT]))
        nll_BT = np.zeros(target_BT.shape)
        nll_BT[target_BT] = -log_prob_N.detach().float().cpu().numpy()
        return nll_BT

    def summarise(self, means: dict[str, float]) -> dict[str, float]:
        perplexity = {"perplexity": math.exp(min(means["nll"], 700))} if "nll" in means else {}
        return means | perplexity | self.approximation.figures()


def _columns(text: Text, input_BT: np.ndarray, order_BT: np.ndarray) -> Columns:
    backwards_B = None if text.backwards_BT is None else text.backwards_BT[:, 0]
    return Columns(input_BT, np.where(text.present_BT, order_BT, PADDING), text.segment_BT, backwards_B)
