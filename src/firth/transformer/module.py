"""What the objectives share: the backbone, the output layer, the memory and the training step.

An objective only says what the backbone is fed, in which factorisation order, and where the targets are.

Shapes: B rows of T tokens, with at most P targets in a row and N in all; width D; V ids.
"""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from firth.approximation import Approximation, Softmax
from firth.core import checks, random
from firth.core.devices import send
from firth.core.errors import FirthError
from firth.corpus import Tokenizer
from firth.evaluation.minimal_pairs import read_pairs
from firth.training.accumulation import accumulate
from firth.training.data import batches_done
from firth.training.module import BaseModule
from firth.training.muon import Muon
from firth.training.optimizers import Factory
from firth.training.records import Setup, Step, Sums
from firth.transformer import learning_rates, validation
from firth.transformer.backbones.base import Backbone, Memory, Queries, Shape, Tokens, remember
from firth.transformer.backbones.transformer_xl import TransformerXL
from firth.transformer.data import LONGEST_ROW, TransformerData
from firth.transformer.documents import Documents
from firth.transformer.flops import step_flops
from firth.transformer.framing import framed
from firth.transformer.held_out import HeldOut
from firth.transformer.text import Columns, Task, Text
from firth.transformer.vocabulary import Vocabulary

_MOST_PARAMETERS = 20_000_000_000  # each rank holds the whole model


class Transformer(BaseModule):
    """The base class of the objectives. A subclass implements `make_task` and `make_gap_task`.

    Args:
        approximation: The output layer, by default `Softmax()`.
        layers, dim, heads: The number of layers, their width, and the attention heads in each.
        inner_dim: The width of the feed-forward blocks, by default `4 * dim`, or `2 * dim` for SwiGLU.
        dropout: The dropout probability.
        mem_len: The number of tokens of earlier text that each layer also attends to.
        init: "local" starts each head on a neighbouring token, and "paper" draws all weights from N(0, 0.02).
        lr: The peak learning rate. The default suits the optimiser and the width.
        warmup: The share of the run over which the learning rate rises.
        weight_decay: The weight decay of all parameters except biases and norms.
        clip: The largest norm of the gradient, or 0 for no limit.
        default_steps: The length of a `firth train` run that sets no limit in `trainer`.
        flops_budget: The length of such a run in floating-point operations, in place of `default_steps`.
        minimal_pairs: A file or a folder of BLiMP-style pairs of sentences, which each validation scores.
        micro_batch_size: The number of rows in one pass. Their gradients accumulate over the batch.
        activation_checkpointing: Whether to compute each layer again in the backward pass, to save memory.
        compile: Whether to apply `torch.compile` to each layer.
        seed: The seed of the weights, the tasks, the noise and dropout.
        fast: Whether kernels may replace the definitions that they compute.
        backbone: The network, by default `TransformerXL()`.
        optimizer, scheduler: Callables that make them. The default schedule is linear.
    """

    kind = "language-model"
    reads_queries: ClassVar[bool] = False  # whether the predictions come from the query stream
    true_likelihood = False  # whether every token is predicted, by the chain rule
    ordered_context = False  # whether a context token attends only to earlier tokens of the order
    seq_len = 64  # the length of the rows that it was trained on
    predicts = True  # false for a pretrained model that came without its output layer
    data: TransformerData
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
        lr: float | None = None,
        warmup: float = 0.05,
        weight_decay: float = 0.01,
        clip: float = 1.0,
        default_steps: int = 1050,
        flops_budget: float | None = None,
        minimal_pairs: str | Path | None = None,
        micro_batch_size: int | None = None,
        activation_checkpointing: bool = False,
        compile: bool = False,
        seed: int = 0,
        fast: bool = True,
        backbone: Backbone | None = None,
        optimizer: Factory | None = Muon,
        scheduler: Factory | None = None,
    ) -> None:
        super().__init__(seed, fast, optimizer, scheduler)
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
        usual = round(self.backbone.traits.inner_ratio * dim)
        self.inner_dim = checks.optional_integer("model.inner_dim", inner_dim) or usual
        if (size := layers * dim * (5 * dim + 2 * self.inner_dim)) > _MOST_PARAMETERS:
            raise FirthError(
                f"That model would have {size:,} parameters, and the limit is {_MOST_PARAMETERS:,}. "
                "Lower model.layers, model.dim or model.inner_dim."
            )
        self.dropout = checks.number("model.dropout", dropout, below=1)
        self.mem_len = checks.integer("model.mem_len", mem_len, low=0, high=LONGEST_ROW)
        self.backbone.check_suits(self.true_likelihood and not self.reads_queries, self.mem_len)
        self.init = checks.choice("model.init", init, ("local", "paper"))
        self.lr = None if lr is None else checks.number("model.lr", lr, positive=True)
        self.warmup = checks.number("model.warmup", warmup, below=1)
        self.weight_decay = checks.number("model.weight_decay", weight_decay)
        self.clip = checks.number("model.clip", clip)
        self.default_steps = checks.integer("model.default_steps", default_steps)
        self.flops_budget = (
            None if flops_budget is None else checks.at_least("model.flops_budget", flops_budget, 1)
        )
        self.minimal_pairs = minimal_pairs and str(
            checks.path("model.minimal_pairs", minimal_pairs).absolute()
        )
        self.micro_batch_size = checks.optional_integer("model.micro_batch_size", micro_batch_size)
        checks.flag("model.activation_checkpointing", activation_checkpointing)
        self.activation_checkpointing = activation_checkpointing
        self.compile_layers = checks.flag("model.compile", compile)
        self.memory: Memory | None = None

    @abstractmethod
    def make_task(self, text: Text, random: Generator) -> Task:
        """Return the training task for a batch. All random draws must come from `random`."""

    @abstractmethod
    def make_gap_task(self, text: Text, gap_BT: np.ndarray, random: Generator) -> Task:
        """Return the task of predicting the given tokens."""

    def make_held_out_task(self, text: Text, random: Generator) -> Task:
        """Return the task that `val/nll` is measured on."""
        return self.make_task(text, random)

    def lay_out(
        self, columns: Columns, target_BT: np.ndarray, read_BP: np.ndarray, context_T: np.ndarray
    ) -> Columns:
        """Return the backbone's input, which may have extra columns. `context_T` is the context's order."""
        return columns

    def untrained_for(self, order: str, share: float) -> str | None:
        """Return a warning if it was not trained to predict this share of a text, in an order or in "gaps"."""
        return None

    def build(self, counts_V: np.ndarray, empty: bool) -> None:
        shape = Shape(len(counts_V), self.dim, self.layers, self.heads, self.inner_dim, self.dropout)
        self.backbone.build(shape, random.key(self.seed, "weights"), self.init)
        self.backbone.prepare_to_train(self.activation_checkpointing)
        self.approximation.inherited |= empty
        self.approximation.build(counts_V, self.dim, self.seed)
        share_V = torch.tensor((counts_V + 1) / (counts_V + 1).sum())  # held-out text has unseen tokens
        self.register_buffer("unigram_nll_V", -share_V.log().float(), persistent=False)
        self.approximation.tie(self.backbone.output_vectors, -self.unigram_nll_V)
        if not self.backbone.traits.output_bias and type(self.approximation) is Softmax:
            assert self.approximation.bias is not None
            self.approximation.bias.requires_grad_(False).zero_()
        self.backbone.tied = self.approximation.weight is self.backbone.embedding.weight

    def prepare(self, data: TransformerData, setup: Setup) -> None:  # type: ignore[override]
        self.approximation.use_corpus(data.corpus, self.seed)
        super().prepare(data, setup)
        self.vocabulary, self.seq_len = data.vocabulary, data.seq_len
        data.check_rows(self.mem_len, self.max_context if self.backbone.traits.max_length else None)
        self.backbone.freeze_unused(queries=self.reads_queries, segments=data.pairs)
        self.pairs = read_pairs(self.minimal_pairs) if self.minimal_pairs else []
        self.lr = self.lr or learning_rates.from_scratch(self.dim, learning_rates.uses_muon(self))

    def forward(self, ids_BT: Tensor) -> Tensor:
        """Return normalised logits with the shape BTV.

        As in `transformers`, position t predicts its own token in a masked model. In any other model, it predicts
        the next token from those up to t.
        """
        ids = np.pad(ids_BT.cpu().numpy(), [(0, 0), (0, int(self.reads_queries))])
        place_BT, is_masked = np.indices(ids.shape)[1], not (self.reads_queries or self.true_likelihood)
        task = Task(ids, np.zeros_like(ids) if is_masked else place_BT, place_BT >= int(self.reads_queries))
        return self.approximation.log_probs(self.encode(Text.of(ids), task)[0]).unflatten(0, ids_BT.shape)

    def encode(
        self, text: Text, task: Task, memory: Memory | None = None, reuse_len: int | None = None
    ) -> tuple[Tensor, Memory | None]:
        """Return the vectors that predict `text.ids_BT[task.target_BT]`, and the memory for the next text."""
        text, task = framed(text, task, self.frame, self.reads_queries)
        target_BT, length = task.target_BT, task.target_BT.shape[1]
        # Tokens after `reuse_len` go last in the order: the memory must not see what is predicted next.
        context_T = (task.order_BT.max() + 1) * (np.arange(length) >= (reuse_len or length))
        if documents := Documents.of(text, task):
            context_T = context_T + documents.first_place_BT
            memory = memory and memory._replace(until=documents.places)
        columns = Columns.of(text, task.input_BT, task.order_BT + context_T)

        # Indices are worked out on the host: a boolean index would make the device report its count.
        read_BP = np.argsort(~target_BT, 1, kind="stable")[:, : max(1, target_BT.sum(1).max())]
        wanted_N = np.flatnonzero(np.take_along_axis(target_BT, read_BP, 1))
        laid_out = self.lay_out(columns, target_BT, read_BP, context_T)
        tokens = self.tokens(documents.hide(laid_out) if documents else laid_out)
        if self.reads_queries:
            order_BP = np.take_along_axis(columns.order_BT, read_BP, 1)
            reading: dict[str, Any] = {"queries": Queries(self.send(read_BP), self.send(order_BP))}
        else:
            reading = {"read_BP": None if target_BT.all() else self.send(read_BP)}
        hidden_BPD, inputs = self.backbone(tokens, memory=memory, **reading)
        hidden_ND = self.backbone.readout(hidden_BPD.flatten(0, 1).index_select(0, self.send(wanted_N)))
        memory = remember(memory, inputs, tokens, self.mem_len, reused := min(reuse_len or length, length))
        if memory and documents:
            same_BM = self.send(documents.remembered(reused, memory.present_BM.shape[1])) > 0
            memory = memory._replace(present_BM=memory.present_BM & same_BM)
        return hidden_ND, memory

    def compute_loss(self, text: Text) -> Step:
        step, data = batches_done(self.trainer), self.data
        task = self.make_task(text, random.generator(self.seed, "task", step))
        if step % data.steps_in_a_run == 0:  # the rows have moved to other text
            self.memory = None
        total_weight = float(task.weights().sum())
        flops = step_flops(self, text, task, self.memory.present_BM.shape[1] if self.memory else 0)
        targets = int(task.target_BT.sum())
        first_key = random.key(self.seed, "noise", step) >> 1
        key_BT = first_key + np.arange(text.ids_BT.size).reshape(text.ids_BT.shape)
        share = self.ranks.share(data.batch_size)
        text, task, key_BT = text[share], task[share], key_BT[share]
        reuse_len = None if self.backbone.traits.max_length else data.reuse_len  # only a memory needs it
        size, memories = self.micro_batch_size or len(key_BT), []

        def micro_batch_losses() -> Iterator[Tensor]:
            for rows in (slice(first, first + size) for first in range(0, len(key_BT), size)):
                memory = self.memory.rows(rows) if self.memory else None
                hidden_ND, memory = self.encode(text[rows], task[rows], memory, reuse_len)
                memories.append(memory)
                target_BT, weight_N11 = task.target_BT[rows], None
                label_N, key_N = (self.send(x[rows][target_BT]) for x in (text.ids_BT, key_BT))
                if task.weight_BT is not None:
                    weight_N = torch.from_numpy(task.weight_BT[rows][target_BT].astype(np.float32))
                    weight_N11 = send(weight_N, self.device)[:, None, None]
                loss = self.approximation.total_loss(
                    hidden_ND[:, None], label_N[:, None], None, key_N, weight_N11
                )
                yield loss / (total_weight or 1)

        loss = next(micro_batch_losses()) if size >= len(key_BT) else accumulate(self, micro_batch_losses())
        if all(memories):
            states, present, _ = zip(*memories, strict=True)
            self.memory = Memory(torch.cat(states, 1), torch.cat(present))
        return Step(loss, loss.detach() * targets, targets, data.batch_size * data.reuse_len, flops)

    def evaluate(self, batch: HeldOut) -> Sums:
        return validation.evaluate(self, batch)

    def summarise(self, means: dict[str, float]) -> dict[str, float]:
        return validation.summarise(self, means) | self.approximation.metrics()

    def chance_loss(self) -> float:
        return self.approximation.chance_loss() * self.backbone.traits.loss_margin

    def on_train_start(self) -> None:
        if any(isinstance(optimizer, Muon) for optimizer in self.trainer.optimizers):
            learning_rates.warn_if_too_low_for_muon(self.lr, self.dim)
        self.backbone.prepare_to_train(self.activation_checkpointing, self.compile_layers)

    def on_train_end(self) -> None:
        self.backbone.prepare_to_train(self.activation_checkpointing)  # decoding would keep recompiling

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["firth"]["memory"] = self.memory and [  # of the whole batch, for any number of ranks
            self.ranks.join(self.memory.states_LBMD, self.data.batch_size, 1),
            self.ranks.join(self.memory.present_BM, self.data.batch_size),
        ]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Restore the memory, unless the batch size has changed, since the rows then read other text."""
        memory = checkpoint["firth"].get("memory")
        if memory and self.mem_len and len(memory[1]) == self.data.batch_size:
            (states_LBMD, present_BM), device = memory, self.trainer.strategy.root_device
            rows, latest = self.ranks.share(len(present_BM)), slice(-self.mem_len, None)
            self.memory = Memory(states_LBMD[:, rows, latest].to(device), present_BM[rows, latest].to(device))

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"compile": self.compile_layers}  # nn.Module has a method of that name

    def metadata(self) -> dict[str, Any]:
        return {"seq_len": self.seq_len} | ({} if self.predicts else {"predicts": False})

    def set_tokenizer(self, tokenizer: Tokenizer, metadata: Mapping[str, Any]) -> bool:
        self.tokenizer, self.vocabulary = tokenizer, Vocabulary(tokenizer)
        self.seq_len = checks.integer("seq_len", metadata.get("seq_len", self.seq_len))
        self.predicts = metadata.get("predicts", True)
        return self.vocabulary.size == len(self.counts_V)

    @property
    def max_context(self) -> int:
        """The most tokens of text that the trained model reads at once."""
        longest = self.backbone.traits.max_length
        return longest - len(self.frame) if longest else self.seq_len

    @property
    def frame(self) -> tuple[int, ...]:
        """The special tokens around each row, such as BERT's [CLS] and [SEP]."""
        return self.tokenizer.frame if self.tokenizer else ()

    def tokens(self, columns: Columns) -> Tokens:
        """Send the backbone's input to the device."""
        return Tokens(*(None if array is None else self.send(array) for array in columns))  # type: ignore[arg-type]

    def send(self, array: np.ndarray) -> Tensor:
        """Send an array to the device, as integers."""
        return send(torch.from_numpy(array.astype(np.int64)), self.device)
