"""Counts the floating-point operations of training, as `torch.utils.flop_counter` does, but from shapes alone.

Only matrix products count: 2 m n k for the forward pass, and twice that for the backward pass. The optimiser and
any recomputation do not count. The result is for a whole batch in one pass, so no choice of hardware changes it.
"""

import copy
from typing import TYPE_CHECKING

import numpy as np
from torch import nn

from firth.approximation import Approximation, HierarchicalSoftmax, NegativeSampling
from firth.core import random
from firth.transformer.backbones.streams import TwoStreams
from firth.transformer.data import TransformerData
from firth.transformer.text import Columns, Task, Text

if TYPE_CHECKING:
    from firth.transformer.module import Transformer

_SAMPLED_STEPS = 64


def step_flops(model: "Transformer", text: Text, task: Task, remembered: int) -> float:
    """Return the operations of a training step on a batch, which attends to so many `remembered` tokens too."""
    (rows, length), targets = task.target_BT.shape, int(task.target_BT.sum())
    read = max(1, int(task.target_BT.sum(1).max()))  # every row is padded to the most targets
    columns, read_BP = Columns.of(text, task.input_BT, task.order_BT), np.zeros((rows, read), int)
    laid_out = model.lay_out(columns, task.target_BT, read_BP, np.zeros(length, int))
    tokens = laid_out.ids_BT.shape[1] + len(model.frame)
    vectors = tokens + (read if model.reads_queries else 0)
    products = targets * model.dim * _output_rows(model.approximation)
    backbone = model.backbone
    if isinstance(backbone, TwoStreams) and all(map(_has_usual_attention, backbone.layers)):
        for layer in backbone.layers:
            own = read if layer is backbone.layers[-1] else vectors  # the last computes only what is read
            products += _layer_products(layer, rows, own, remembered + tokens, tokens)
    else:  # each matrix is taken to apply to every vector, and each vector to attend to all of them
        readout = _weights(getattr(backbone, "transform", nn.Identity()))
        products += rows * vectors * (_weights(backbone) - readout + 2 * model.layers * vectors * model.dim)
        products += targets * readout
    return 6.0 * products


def steps_within(model: "Transformer", data: TransformerData, flops: float) -> int:
    """Return the number of steps that take so many operations, going by a sample of batches.

    The sample does not depend on the seed, so runs that differ only in their seed have the same length.
    """
    costs, data = [], copy.copy(data)
    data.seed = 0
    for step in range(_SAMPLED_STEPS):
        text = data.train_batch(step)
        task = model.make_task(text, random.generator(0, "task", step))
        costs.append(step_flops(model, text, task, model.mem_len))
    return max(1, round(flops / np.mean(costs)))


def _has_usual_attention(layer: nn.Module) -> bool:
    """Return whether a layer has the parts that `_layer_products` counts. A user's own may have others."""
    attention = getattr(layer, "attention", None)
    return all(isinstance(getattr(attention, name, None), nn.Linear) for name in ("key", "value", "output"))


def _layer_products(layer: nn.Module, rows: int, vectors: int, keys: int, tokens: int) -> int:
    attention = layer.get_submodule("attention")
    width = attention.get_parameter("output.weight").shape[1]  # of all the heads together
    for_keys = sum(_weights(attention.get_submodule(name)) for name in ("key", "value"))
    for_distances = _weights(getattr(attention, "position", nn.Identity()))
    distances = keys + tokens - 1 if for_distances else 0
    for_vector = _weights(layer) - for_keys - for_distances + width * (2 * keys + distances)
    return rows * (vectors * for_vector + keys * for_keys) + distances * for_distances


def _weights(module: nn.Module) -> int:
    """Return the size of a module's weight matrices, without the tables in which it looks rows up."""
    layers = (part for part in module.modules() if not isinstance(part, nn.Embedding))
    weights = (part._parameters.get("weight") for part in layers)
    return sum(weight.numel() for weight in weights if weight is not None and weight.ndim == 2)


def _output_rows(layer: Approximation) -> int:
    """Return the number of output vectors that are scored for one target."""
    if isinstance(layer, NegativeSampling):
        return 1 + layer.noise_words
    return layer.path_VL.shape[1] if isinstance(layer, HierarchicalSoftmax) else layer.rows()
