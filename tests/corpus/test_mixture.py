"""A mixture follows its weights, and scores each source."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from firth.corpus import Corpus, Mixture, TextFiles, WordTokenizer
from firth.corpus.mixture import fill_slots
from firth.transformer import TransformerData
from firth.word2vec import Word2VecData
from tests.corpus.test_token_files import write_shards, write_tokenizer
from tests.runs.test_resume import stopped_at
from tests.support import assert_same_run, firth_command, result_of

SIZES, WEIGHTS = {"a": 3000, "b": 400, "c": 3}, {"a": 0.3, "b": 0.69, "c": 0.01}


@pytest.fixture
def corpus():
    """Every word occurs once, and starts with the name of its source."""
    for name, lines in SIZES.items():
        Path(name).write_text(
            "".join(" ".join(f"{name}{n}x{k}" for k in range(9)) + "\n" for n in range(lines))
        )
    return Corpus(
        Mixture({name: (TextFiles(name), 5 * w) for name, w in WEIGHTS.items()}), WordTokenizer(1), 0
    )


def assert_follows_weights(corpus, ids):
    words = [corpus.tokenizer.words[own] for own in ids if own < len(corpus.tokenizer.words)]
    shares = {name: count / len(words) for name, count in Counter(word[0] for word in words).items()}
    assert shares == pytest.approx(WEIGHTS, abs=0.003)
    counts = Counter(words)
    for name in "ab":  # all of a source is read before any of it is read again
        own = np.array([counts[word] for word in corpus.tokenizer.words if word[0] == name])
        assert (abs(own - own.mean()) < 1).mean() > 0.75
    expected = Counter()
    for word, count in zip(corpus.tokenizer.words, corpus.store.counts, strict=False):
        expected[word[0]] += count
    assert expected["b"] > 5 * 9 * SIZES["b"]  # the noise and the subsampling follow the weights too


@pytest.mark.parametrize("settings", [{}, {"bidirectional": True, "shuffle": False}])
def test_transformers_batches_follow_the_weights(corpus, settings):
    data = TransformerData(corpus, 8, 4, **settings)
    ids = np.stack([data.train_batch(step).ids_BT for step in range(1600)])
    assert_follows_weights(corpus, ids.ravel().tolist())
    np.testing.assert_array_equal(data.train_batch(21).previous_BT[:, 0], ids[20, :, -1])  # a row reads on


def test_word2vec_batches_follow_the_weights(corpus):
    data = Word2VecData(corpus, 4000)
    spans = np.concatenate([data.train_batch(step).spans for step in range(12)])
    assert_follows_weights(corpus, np.concatenate([corpus.store.train.ids[a:b] for a, b in spans]).tolist())


@pytest.mark.parametrize("weights", [[1], [3, 1], [0, 2, 0, 5, 0], [0.1, 0.2, 0.3, 0.4]])
def test_each_source_fills_its_share_of_any_first_slots(weights):
    sources, turns = map(np.array, fill_slots(np.arange(3000), weights))
    for source, weight in enumerate(weights):
        assert turns[sources == source].tolist() == list(range((sources == source).sum()))
        assert abs((sources == source).cumsum() - np.arange(1, 3001) * weight / sum(weights)).max() < 2
    assert sources.min() >= 0


def two_sources(clusters):
    random = np.random.default_rng(0)
    Path("easy.txt").write_text(
        "".join(" ".join(random.choice(["yes", "no"], n)) + "\n" for n in random.integers(6, 18, 300))
    )
    return [
        *("data=mixture", f"+data.sources.topics.path={clusters}", "+data.sources.easy.path=easy.txt"),
        *("+data.sources.easy.weight=3", "data.val_fraction=0.05", "deterministic=true"),
    ]


@pytest.mark.parametrize(
    "settings",
    [
        "model=cbow approximation=softmax model.dim=16 model.subsample=0 loader.batch_size=2000 hardware.threads=1",
        "model=causal tokenizer=word model.dim=32 model.mem_len=8 loader.seq_len=16 loader.document_mask=true",
    ],
)
def test_run_scores_each_source_and_resumes_exactly(clusters, monkeypatch, settings):
    arguments = [*two_sources(clusters), *settings.split(), "trainer.max_steps=40"]
    assert "Source easy: 75% of the tokens" in firth_command("train", *arguments, "run_dir=whole").ok().err
    result = result_of(Path("whole"))
    assert result["val/easy/nll"] < result["val/topics/nll"] - 1
    assert result["val/nll"] == pytest.approx((result["val/easy/nll"] + result["val/topics/nll"]) / 2, 0.05)
    words = len(Path("easy.txt").read_text().split())
    assert result["train/easy/epochs"] == pytest.approx(0.75 * result["tokens"] / (0.95 * words), rel=0.12)
    stopped_at(19, monkeypatch, ["train", *arguments, "run_dir=run"])
    firth_command("resume", "run").ok()
    assert_same_run("run", "whole")


@pytest.mark.matrix
@pytest.mark.parametrize("hardware", ["hardware=cpu", "hardware=ddp_cpu"])
def test_tokens_mix_with_text(clusters, hardware):
    write_tokenizer()
    write_shards(["river1 river2 river3"] * 400)
    more = ["+data.sources.shards._target_=firth.corpus.TokenFiles", "+data.sources.shards.path=shards"]
    more += ["model=xlnet", "model.dim=32", "tokenizer=pretrained", "tokenizer.name=tokenizer.json"]
    assert "shards, 20% of training" in firth_command("prepare", *two_sources(clusters), *more).ok().out
    small = ["loader.seq_len=16", "trainer.max_steps=40", "trainer.val_check_interval=40", hardware]
    firth_command("train", *two_sources(clusters), *more, *small, "run_dir=run").ok()
    result = result_of(Path("run"))
    assert result["val/shards/text_nll"] < result["val/topics/text_nll"] - 0.5


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("", "needs sources"),
        ("+data.sources.a.weight=1", "data.sources.a needs its text"),
        ("+data.sources.a.path=absent", "data.sources.a: "),
        ("+data.sources.a.path=PATH +data.sources.a.weight=-1", "data.sources.a.weight"),
        ("+data.sources.a.path=PATH +data.sources.a.weight=0", "Every weight"),
        (
            "+data.sources.a.path=PATH +data.sources.a.wieght=2",
            "wieght is not a setting. Did you mean 'weight'",
        ),
    ],
)
def test_mistake_is_named(clusters, settings, cause):
    assert (
        cause
        in firth_command("train", "data=mixture", *settings.replace("PATH", str(clusters)).split()).refusal()
    )
