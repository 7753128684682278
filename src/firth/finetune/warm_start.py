"""The warm start of a fine-tuned model, which takes its shape, tokenizer and weights from a pretrained one."""

import logging
import math
from itertools import chain
from typing import TYPE_CHECKING, Any

import torch

from firth.config.instantiation import instantiate
from firth.finetune.data import READING
from firth.finetune.loader import LabelledData
from firth.inference.language_model import LanguageModel
from firth.inference.word_vectors import WordVectors
from firth.interop.huggingface.tokenizer import PublishedTokenizer
from firth.storage.stored import StoredModel
from firth.training.warm_start import WarmStart, check_known
from firth.transformer.warm_start import SHAPE

if TYPE_CHECKING:
    from firth.finetune.module import FineTuned

log = logging.getLogger(__name__)

# The settings of the training data that are stored, so that `predict` and `eval` read files in the same way.
_STORED_SETTINGS = ("column", "pair_column", "label_column", "sentence_column", "start_column", *READING)
_SAMPLE_SIZE = 2000  # the number of examples that are checked for unknown tokens

Source = WordVectors | LanguageModel


class EncoderWarmStart(WarmStart["FineTuned"]):
    def design(self, model: "FineTuned", source: Source, data: LabelledData) -> None:
        model.tokenizer = source.tokenizer
        if isinstance(source, WordVectors):
            shape: dict[str, Any] = dict(zip(("words", "dim"), source.vectors.shape, strict=True))
            if source.subwords:
                shape["ngrams"] = list(source.subwords.ngrams)
                shape["rows"] = int((source.subwords.bucket_R >= 0).sum())
        else:
            module = source.module
            shape = {name: getattr(module, name) for name in SHAPE}
            shape["vocabulary_size"] = source.vocabulary.size
            shape |= {"ordered": module.true_likelihood and not module.reads_queries, "init": module.init}
            model.use_backbone(model.backbone or module.backbone.unbuilt())
            if isinstance(source.tokenizer, PublishedTokenizer):
                shape["segmented"] = source.tokenizer.gives_segments
        design_around(model, shape, data)

    def restore(self, model: "FineTuned", checkpoint: StoredModel, data: LabelledData) -> None:
        settings = checkpoint.description["model"]
        model.tokenizer, model.design = checkpoint.tokenizer(), settings["design"]
        if settings.get("backbone"):
            model.use_backbone(instantiate("backbone", settings["backbone"], checkpoint.trust_code))
        model.choose_task(data.corpus)

    def check_data(self, source: Source, data: LabelledData) -> None:
        """Refuse training data that is mostly unknown to the source, going by an evenly spaced sample."""
        train = data.corpus.store.train
        texts = [text for example in train[:: len(train) // _SAMPLE_SIZE + 1] for text in example.texts]
        if isinstance(source, WordVectors):
            words = [word for text in texts for word in source.tokenizer.tokens(text)]
            check_known(sum(word not in source for word in words), len(words))
        else:
            ids = list(chain(*source.tokenizer.encode(texts)))
            check_known(sum(token == source.tokenizer.unknown_id for token in ids), len(ids))

    def copy_weights(self, model: "FineTuned", source: Source, data: LabelledData) -> None:
        self.check_data(source, data)
        if subwords := getattr(source, "subwords", None):
            model.encoder.bucket_R.copy_(torch.tensor(subwords.bucket_R[trained_R := subwords.bucket_R >= 0]))
        if not model.pretrained:
            log.info("With model.pretrained=false, all the weights of the model in init_from are left behind")
            return
        log.info("A new head for the labels takes the place of the output layer of the model in init_from")
        if isinstance(source, WordVectors):
            weight = model.encoder.embedding.weight.detach().numpy()
            weight[: len(source)] = source.vectors
            if subwords:
                weight[len(source) :] = subwords.vectors_RD[trained_R]
        else:
            trained, backbone = source.module.backbone.state_dict(), model.encoder.backbone
            backbone.load_state_dict({key: trained[key] for key in backbone.state_dict() if key in trained})
            pooler = getattr(source.module.backbone, "pretrained_pooler", None)
            if model.encoder.pooler and pooler:
                model.encoder.pooler[0].load_state_dict(pooler.state_dict())


def design_around(model: "FineTuned", shape: dict[str, Any], data: LabelledData) -> None:
    """Give a model its `design` for an encoder of this shape, and fill in the settings that depend on it."""
    if model.frozen is None:
        has_pretrained_vectors = "words" in shape and "word_ngrams" not in shape
        model.frozen = has_pretrained_vectors and not (model.trains_word_vectors and model.sparse)
    model.choose_task(files := data.corpus)
    task_design = model.plan(files)
    model.max_len = _max_len(model)
    columns = {name: getattr(files, name) for name in _STORED_SETTINGS}
    model.design = {"encoder": shape, "labels": list(data.label_counts), "columns": columns} | task_design
    if model.trains_rows:
        model.lr = model.lr or 0.03
        model.vectors_lr = model.vectors_lr or (0.02 if "word_ngrams" in shape else 0.1)
    elif "words" in shape or model.frozen:
        model.lr = model.lr or (1e-3 if model.pooling == "cls" and model.traits.pooler else 0.01)
    # The narrower a Transformer, the faster it can learn: 3e-5 suits the width of XLNet-Base.
    model.lr = model.lr or min(1e-3 * (128 / shape["dim"]) ** 2, 3e-3)


def _max_len(model: "FineTuned") -> int:
    """Return `model.max_len` within the backbone's limit. By default it is 512, or a sentence embedder's own."""
    limit = model.traits.max_length or math.inf
    sentence = model.traits.sentence if model.pooling == "sentence" else None
    default = sentence["max_seq_length"] if sentence else model.default_max_len
    if (wanted := model.max_len or default) > limit:
        log.warning(
            "Lowering model.max_len from %d to %d, the most that the model in init_from reads", wanted, limit
        )
    return int(min(wanted, limit))
