"""A pretrained BERT or GPT-2 as a backbone: the `transformers` network, with a mask built from the token order.

These networks have no query stream, so each query is an extra mask token at its target's position. It attends to
itself and to the tokens that come earlier in the order, and no other token attends to it.

Shapes: B rows of T tokens, of which P are read; Q tokens attend to K; width D.
"""

from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from firth.core.errors import FirthError
from firth.interop.huggingface.architectures import (
    ARCHITECTURES,
    check_architecture,
    library,
    network_settings,
    quiet_library,
)
from firth.interop.huggingface.sentence_pooling import SentencePooling
from firth.transformer.backbones.base import Backbone, Memory, Queries, Shape, Tokens, set_compiled
from firth.transformer.backbones.traits import PRETRAINED_DEFAULTS, Traits

_EXTRAS = ("pretrained_pooler.", "sentence_pooling.")  # the weights that are not the network's


class HuggingFace(Backbone):
    """The network of a pretrained model, with any pooler and sentence pooling that came with it, which are frozen.

    Args:
        config: The content of the model's config.json.
        mask_id: The id of its mask token.
        has_pooler: Whether it came with BERT's pooler, from which a classifier starts.
        sentence: The settings of its `SentencePooling`, if it is a sentence-transformers model.
    """

    exported_from = "firth.transformer"

    def __init__(
        self,
        config: dict[str, Any] | None = None,
        mask_id: int = 0,
        has_pooler: bool = False,
        sentence: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        if config is None:
            raise FirthError("backbone=huggingface wraps a pretrained model. Add init_from=hf://NAME.")
        check_architecture(config, "The backbone")
        self.config, self.mask_id = network_settings(config), mask_id
        self.has_pooler, self.sentence = has_pooler, sentence
        self.architecture = ARCHITECTURES[config["model_type"]]
        self.causal = self.architecture.causal
        settings = self.library_config()
        self.first_position = settings.pad_token_id + 1 if self.architecture.positions_follow_padding else 0
        self.max_length = settings.max_position_embeddings - self.first_position

    @property
    def traits(self) -> Traits:
        return Traits(
            max_length=self.max_length,
            causal=self.causal,
            packs_rows=True,
            output_bias=not self.causal,
            pooling="cls",
            summary_token=-1 if self.causal else 0,
            pooler=self.architecture.pooler_activation,
            drops_output=False,
            sentence=self.sentence,
            **PRETRAINED_DEFAULTS,
        )

    def library_config(self, **changes: Any) -> Any:
        return library().AutoConfig.for_model(**self.config | changes)

    @property
    def language_model_class(self) -> Any:
        return library().AutoModelForCausalLM if self.causal else library().AutoModelForMaskedLM

    def shape(self) -> Shape:
        own = self.library_config()
        inner = [self.config.get(name) for name in ("intermediate_size", "hidden_dim", "n_inner")]
        sizes = own.vocab_size, own.hidden_size, own.num_hidden_layers, own.num_attention_heads
        dropout = self.config.get(next(iter(self._dropouts()), ""), 0.0)
        return Shape(*sizes, next(filter(None, inner), 4 * own.hidden_size), dropout)

    def check_suits(self, causal: bool, mem_len: int) -> None:
        kind = self.config["model_type"]
        if self.causal and not causal:
            raise FirthError(f"A {kind} reads from left to right, and has no mask token. Use model=causal.")
        if causal and not self.causal:
            raise FirthError(
                f"A {kind} predicts at masked places. Use model=masked, mpnet or xlnet, which goes from left to "
                "right with permutation=left_to_right."
            )
        if mem_len:
            raise FirthError(f"A {kind} has absolute positions, and so no memory. Set model.mem_len=0.")

    def build(self, shape: Shape, seed: int = 0, init: str = "local") -> None:
        config = self.library_config(**dict.fromkeys(self._dropouts(), shape.dropout), use_cache=False)
        with torch.random.fork_rng(devices=[]), quiet_library():
            torch.default_generator.manual_seed(seed)
            whole = self.language_model_class.from_config(config, attn_implementation="sdpa")
            pooler = nn.Linear(shape.dim, shape.dim).requires_grad_(False) if self.has_pooler else None
            self.pretrained_pooler = pooler
            self.sentence_pooling = SentencePooling(shape.dim, self.sentence) if self.sentence else None
        self.network, self.transform = self.parts_of(whole)
        vars(self)["embedding"] = self.network.get_input_embeddings()  # its weight is stored once

    def parts_of(self, whole: Any) -> tuple[Any, nn.Module]:
        """Split a `transformers` language model into its network and the transform before its softmax."""
        parts = OrderedDict(
            (name.rpartition(".")[2], nn.GELU() if name == "gelu" else whole.get_submodule(name))
            for name in self.architecture.transform
        )
        return whole.base_model, nn.Sequential(parts)

    def forward(
        self,
        tokens: Tokens,
        read_BP: Tensor | None = None,
        queries: Queries | None = None,
        memory: Memory | None = None,
    ) -> tuple[Tensor, list[Tensor]]:
        ids_BQ, segment_BQ, length = tokens.ids_BT, tokens.segment_BT, tokens.ids_BT.shape[1]
        position_BQ = tokens.position_BT
        if position_BQ is None:
            position_BQ = torch.arange(length, device=ids_BQ.device).expand_as(ids_BQ)
        seen_BQK = _seen_from(tokens, tokens.order_BT, own_place=True)
        if queries is not None:
            count = queries.order_BP.shape[1]
            seen_BQK = torch.cat([seen_BQK, _seen_from(tokens, queries.order_BP, own_place=False)], 1)
            itself_QK = torch.eye(length + count, dtype=torch.bool, device=ids_BQ.device)
            seen_BQK = F.pad(seen_BQK, (0, count)) | itself_QK
            ids_BQ = F.pad(ids_BQ, (0, count), value=self.mask_id)
            position_BQ = torch.cat([position_BQ, queries.position_BP], 1)
            if segment_BQ is not None:
                segment_BQ = torch.cat([segment_BQ, segment_BQ.gather(1, queries.position_BP)], 1)
        hidden_BQD = self.attend(ids_BQ, position_BQ, seen_BQK, segment_BQ)
        if queries is not None:
            return hidden_BQD[:, length:], []
        return hidden_BQD if read_BP is None else hidden_BQD.take_along_dim(read_BP[:, :, None], 1), []

    def attend(
        self,
        ids_BQ: Tensor,
        position_BQ: Tensor,
        seen_BQK: Tensor,
        segment_BQ: Tensor | None = None,
        cache: Any = None,
    ) -> Tensor:
        """Run the network under a mask. GPT-2 can take a `cache` of earlier keys and values, and extends it."""
        inputs = {"attention_mask": seen_BQK[:, None], "position_ids": position_BQ + self.first_position}
        if segment_BQ is not None and self.config.get("type_vocab_size", 0) > 1:
            inputs["token_type_ids"] = segment_BQ
        if cache is None:
            return self.network(ids_BQ, **inputs).last_hidden_state
        return self.network(ids_BQ, cache, use_cache=True, **inputs).last_hidden_state

    def new_cache(self) -> Any:
        """Return an empty cache for `attend`."""
        return library().DynamicCache()

    def start_from(self, trained: Backbone) -> None:
        own, state = self.state_dict(), trained.state_dict()
        self.load_state_dict({k: v for k, v in state.items() if k in own or not k.startswith(_EXTRAS)})

    def readout(self, hidden_ND: Tensor) -> Tensor:
        return self.transform(hidden_ND)

    def drop_readout(self) -> None:
        self.transform, self.pretrained_pooler = nn.Identity(), None

    def stages(self) -> list[list[nn.Parameter]]:
        layers = next(module for module in self.network.modules() if isinstance(module, nn.ModuleList))
        stages, every = [list(layer.parameters()) for layer in layers], list(self.network.parameters())
        first = next(at for at, parameter in enumerate(every) if parameter is stages[0][0])
        stages[-1] += every[first + sum(map(len, stages)) :]  # GPT-2's last norm
        return [every[:first], *stages]

    def prepare_to_train(self, activation_checkpointing: bool = False, compile: bool = False) -> None:
        if activation_checkpointing and not self.network.is_gradient_checkpointing:
            self.network.gradient_checkpointing_enable({"use_reentrant": False})
        set_compiled(self.network, compile)

    def _dropouts(self) -> list[str]:
        """Return the keys of the config that `model.dropout` overrides."""
        names = "hidden_dropout_prob attention_probs_dropout_prob dropout attention_dropout"
        return [name for name in f"{names} resid_pdrop embd_pdrop attn_pdrop".split() if name in self.config]


def _seen_from(tokens: Tokens, order_BQ: Tensor, own_place: bool) -> Tensor:
    """Return which tokens are visible from each of these places in the order, with the shape BQT."""
    seen_BQT = tokens.order_BT[:, None] < (order_BQ + own_place)[:, :, None]
    if tokens.until_BT is not None:
        return seen_BQT & (order_BQ[:, :, None] < tokens.until_BT[:, None])
    return seen_BQT
