"""Text embeddings from the last layer of a Transformer. Shapes: B rows of T tokens; width D."""

import numpy as np
import torch

from firth.inference.batching import padded, window_batches
from firth.inference.decoding.predictors import Predictor
from firth.transformer import Transformer
from firth.transformer.framing import framed
from firth.transformer.text import Columns, Task, Text


def embed_batch(predictor: Predictor, pooling: str, texts: list[np.ndarray]) -> list[np.ndarray]:
    """Return each text's pooled vector, or with the pooling "none", the vectors of its tokens."""
    hidden_BTD = torch.cat(list(predictor.content(texts)), 1).float().cpu().numpy()
    start, rows = len(predictor.model.vocabulary.start), zip(hidden_BTD, texts, strict=True)
    return [_pool(hidden_TD[start : len(ids)], [], pooling) for hidden_TD, ids in rows]


def embed_in_windows(model: Transformer, pooling: str, texts: list[np.ndarray]) -> list[np.ndarray]:
    """Embed texts as `embed_batch` does, but in separate windows, for a model with absolute positions."""
    jobs = [
        (number, ids[start : start + model.max_context])
        for number, ids in enumerate(texts)
        for start in range(0, len(ids), model.max_context)
    ]
    edge = len(model.vocabulary.frame) // 2
    own = [[np.empty((0, model.dim), np.float32)] for _ in texts]
    frames: list[list[np.ndarray]] = [[] for _ in texts]
    for batch in window_batches(jobs, [len(ids) for _, ids in jobs]):
        ids_BT, present_BT = padded([ids for _, ids in batch]), padded([ids >= 0 for _, ids in batch])
        order_BT = np.broadcast_to(np.arange(ids_BT.shape[1]) * model.backbone.traits.causal, ids_BT.shape)
        task = Task(ids_BT, order_BT, ids_BT < 0)
        text, task = framed(Text.of(ids_BT, present_BT), task, model.frame, False)
        hidden_BTD = model.backbone(model.tokens(Columns.of(text, task.input_BT, task.order_BT)))[0]
        for (number, ids), hidden_TD in zip(batch, hidden_BTD.float().cpu().numpy(), strict=True):
            own[number].append(hidden_TD[edge : edge + len(ids)])
            if edge:
                frames[number].append(hidden_TD[[0, len(ids) + 1]])
    start, rows = len(model.vocabulary.start), zip(own, frames, strict=True)
    return [_pool(np.concatenate(parts)[start:], frame, pooling) for parts, frame in rows]


def _pool(hidden_TD: np.ndarray, frames: list[np.ndarray], pooling: str) -> np.ndarray:
    """Pool token vectors. The mean includes BERT's [CLS] and [SEP] (`frames`), as in sentence-transformers."""
    if pooling == "none":
        return hidden_TD.copy()
    every_TD = np.concatenate([hidden_TD, *frames])
    return (hidden_TD[-1:] if pooling == "last" else every_TD / max(len(every_TD), 1)).sum(0)
