"""Checks whether the fused kernels, on a CPU or with CUDA, compute a given model."""

from torch.optim import Optimizer

from firth.approximation import HierarchicalSoftmax, NegativeSampling
from firth.fast.guard import changed, has_hooks
from firth.fast.word2vec import kernel
from firth.training.records import Setup
from firth.word2vec import CBOW, PaddedWindows, SkipGram, Word2Vec
from firth.word2vec.autograd import AutogradEngine
from firth.word2vec.engine import GRADIENT_METHODS

_EMBEDDING_OPTIONS = ("max_norm", "padding_idx", "scale_grad_by_freq")


def unsupported_by_kernels(model: Word2Vec, setup: Setup) -> str | None:
    """Return why no fused kernel computes this model's training step, or None if they do."""
    layer, embedding = model.approximation, model.embedding
    for part, kinds in ((layer, NegativeSampling | HierarchicalSoftmax), (model, SkipGram | CBOW)):
        if not isinstance(part, kinds):
            return f"there is no kernel for {type(part).__name__}"
    if setup.precision != "32-true":
        return f"the fused kernel works in float32, and trainer.precision is {setup.precision}"
    if setup.gradient_user:
        return f"the fused kernel keeps no gradient, and {setup.gradient_user} needs one"
    options = [getattr(embedding, name, None) for name in _EMBEDDING_OPTIONS]
    has_options = any(option is not None and option is not False for option in options)
    if layer.bias is not None or has_hooks(embedding) or has_options:
        return "the fused kernel takes plain tables, with no bias, hook or option of nn.Embedding"
    definitions: list[tuple[object, list[str]]] = [
        (model, ["loss", "compute_loss", "training_step", *GRADIENT_METHODS]),
        (layer, ["total_loss", "loss", "binary_loss", "row_dots"]),
        (embedding, ["forward"]),
        (model.sampler, ["cut"]),
        (PaddedWindows, ["on"]),
        (AutogradEngine, ["step"]),
    ]
    if isinstance(model, CBOW):
        definitions.append((model, ["questions"]))
    if isinstance(layer, NegativeSampling):
        definitions += [(layer, ["draw", "loss_against"]), (layer.noise, ["draw", "count_at_most"])]
    for owner, names in definitions:
        if name := changed(owner, *names):
            return f"{name} has been changed, and the fused kernel computes the original"
    return None


def optimizes_both_tables(optimizer: Optimizer, model: Word2Vec) -> bool:
    """Return whether the optimiser trains the two tables and nothing else."""
    parameters = (parameter for group in optimizer.param_groups for parameter in group["params"])
    return {parameter for parameter in parameters if parameter.requires_grad} == set(model.tables)


def kernel_inputs(model: Word2Vec) -> int:
    """Return how the kernels form the input vectors of this model."""
    if not isinstance(model, CBOW):
        return kernel.EACH_WORD
    return kernel.MEAN_UNDIVIDED if model.undivided else kernel.MEAN_DIVIDED
