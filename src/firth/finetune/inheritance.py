"""What a fine-tuned model takes from the model that it is built on."""

import logging
from typing import Any

import torch

from firth.corpus import PublishedTokenizer
from firth.inference.word_vectors import WordVectors
from firth.training.inheritance import Inheritance
from firth.transformer.inheritance import SHAPE

log = logging.getLogger(__name__)


class AsEncoder(Inheritance):
    def design(self, model: Any, source: Any, data: Any) -> None:
        model.tokenizer = source.tokenizer
        if isinstance(source, WordVectors):
            shape: dict[str, Any] = dict(zip(("words", "dim"), source.vectors.shape, strict=True))
            if source.subwords:
                shape |= {
                    "ngrams": list(source.subwords.ngrams),
                    "rows": int((source.subwords.bucket_R >= 0).sum()),
                }
        else:
            module = source.module
            shape = {name: getattr(module, name) for name in SHAPE} | {
                "vocabulary_size": source.vocabulary.size
            }
            shape |= {"ordered": module.true_likelihood and not module.reads_queries, "init": module.init}
            model.use_backbone(model.backbone or module.backbone.unbuilt())
            if isinstance(source.tokenizer, PublishedTokenizer):
                shape["segmented"] = source.tokenizer.gives_segments
        model.choose_task(files := data.corpus)
        own = model.plan(files)
        model.design = {
            "encoder": shape,
            "labels": list(data.label_counts),
            "columns": {name: getattr(files, name) for name in ("column", "pair_column", "label_column")},
        } | own
        model.frozen = "words" in shape if model.frozen is None else model.frozen
        # The narrower a Transformer, the faster it can learn: 3e-5 suits the width of XLNet-Base.
        if "words" in shape or model.frozen:
            model.lr = model.lr or (1e-3 if model.pooling == "cls" and model.backbone.pooler else 0.01)
        model.lr = model.lr or min(1e-3 * (128 / shape["dim"]) ** 2, 3e-3)

    def weights(self, model: Any, source: Any) -> None:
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
            backbone.load_state_dict(
                {name: trained[name] for name in backbone.state_dict() if name in trained}
            )
