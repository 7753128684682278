"""Uses the dependencies. tests/test_install.py runs this with the lowest versions that pyproject.toml allows."""

import importlib
import pkgutil
from pathlib import Path

import datasets
import numpy as np

import firth

for module in pkgutil.walk_packages(firth.__path__, "firth."):
    if module.name != "firth.__main__":
        importlib.import_module(module.name)

random = np.random.default_rng(0)
topics = random.choice(["fruit", "tool"], 2000).tolist()
texts = [" ".join(f"{topic}{n}" for n in random.integers(10, size=12)) for topic in topics]
datasets.Dataset.from_dict({"text": texts}).save_to_disk("saved")
datasets.Dataset.from_dict({"text": texts[:200], "label": topics[:200]}).to_parquet("labelled.parquet")

vectors = firth.train(
    None, "data=huggingface", "data.path=saved", "logger=[wandb,tensorboard]", dim=16, subsample=0
)
assert vectors.most_similar("fruit1")[0][0].startswith("fruit")
assert firth.load(vectors.to_gensim()).words == vectors.words

for backbone in ("transformer_xl", "rotary"):
    small = f"backbone={backbone} tokenizer=bpe model.dim=32 loader.seq_len=16 trainer.max_steps=60"
    model = firth.train(texts, "model=causal", *small.split(), run_dir=backbone)
    same, mixed = model.score(["fruit1 fruit2 fruit3 fruit4", "fruit1 tool2 fruit3 tool4"])
    assert same.log_prob > mixed.log_prob
model.export("exported")
assert (
    firth.load("exported").generate("tool1", 8, temperature=0)[0].ids
    == model.generate("tool1", 8, temperature=0)[0].ids
)

classifier = firth.train(
    Path("labelled.parquet"), "trainer.max_steps=30", model="classifier", init_from="rotary"
)
assert classifier.predict(["tool1 tool2 tool3"])[0].label == "tool"
assert len(firth.corpus.WordTokenizer().split("我们喜欢自然语言处理 これは日本語です")) > 4
