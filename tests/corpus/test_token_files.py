"""Training on the shards of datatrove and nanoGPT."""

import os
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from datatrove.data import Document
from datatrove.pipeline.tokens import DocumentTokenizer

from firth.core.errors import FirthError
from firth.corpus import Corpus, PretrainedTokenizer, TextFiles, TokenFiles
from firth.transformer import TransformerData
from firth.transformer.stream import CircularStream
from tests.support import TOPICS, firth_command, result_of

END = "<|endoftext|>"
WORDS = [f"{topic}{n}" for topic in TOPICS for n in range(10)]


def write_tokenizer(spare=0):
    words = [*(f"spare{n}" for n in range(spare)), "<unk>", *WORDS]
    backend = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, "<unk>")
    )
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    backend.add_special_tokens([END])
    backend.save("tokenizer.json")
    return backend


def write_shards(texts, end=END):
    """As datatrove writes them, in two tasks."""
    for rank in range(2):
        step = DocumentTokenizer(
            str(Path("shards").absolute()),
            str(Path("tokenizer.json").absolute()),
            eos_token=end,
            shuffle_documents=False,
        )
        half = texts[rank * len(texts) // 2 : (rank + 1) * len(texts) // 2]
        step.run((Document(text, str(at)) for at, text in enumerate(half)), rank, 2)
    return sorted(Path("shards").glob("*.ds"))


def data_of(path="shards", val_fraction=0.0, source=TokenFiles, **loader):
    return TransformerData(
        Corpus(source(path), PretrainedTokenizer("tokenizer.json"), val_fraction), **loader
    )


def documents_of(data, split="train"):
    circle = CircularStream(getattr(data.corpus.store, split), data.vocabulary)
    return [
        text.strip() for text in data.vocabulary.decode(circle[np.arange(len(circle))].tolist()).splitlines()
    ]


@pytest.fixture
def texts(clusters):
    return [
        " ".join(line.split()[: 1 + at % 12])
        for at, line in enumerate(clusters.read_text().splitlines()[:400])
    ]


@pytest.mark.parametrize(("end", "spare"), [(END, 0), (None, 0), (END, 70_000)])
def test_shards_of_datatrove_give_the_documents_and_the_batches_of_the_text(texts, end, spare):
    write_tokenizer(spare)
    write_shards(texts, end)
    Path("a.txt").write_text("\n".join(texts))
    ours, text = data_of(), data_of("a.txt", source=TextFiles)
    assert documents_of(ours) == texts
    np.testing.assert_array_equal(ours.counts(), text.counts())
    for step in (0, 1, 7):
        np.testing.assert_array_equal(ours.train_batch(step).ids_BT, text.train_batch(step).ids_BT)
    divided = data_of(val_fraction=0.1)
    train, val = documents_of(divided), documents_of(divided, "val")
    assert sorted(train + val) == sorted(texts)
    assert len(val) == pytest.approx(40, abs=6)


@pytest.mark.parametrize(
    ("header", "dtype", "spare"),
    [(False, "<u2", 0), (True, "<u2", 0), (False, "<u4", 0), (False, "<u4", 70_000)],
)
def test_file_of_nanogpt_gives_its_documents(texts, header, dtype, spare):
    ids = write_tokenizer(spare).encode(END.join([*texts, ""])).ids
    first = np.pad(np.array([20240520, 1, len(ids)], "<i4"), (0, 253)).tobytes() if header else b""
    Path("a.bin").write_bytes(first + np.array(ids, dtype).tobytes())
    assert documents_of(data := data_of("a.bin")) == texts
    assert data.counts()[data.vocabulary.eod] == len(texts)
    store = data_of("a.bin", 0.1).corpus.store
    assert (len(store.train) + len(store.val), len(store.val)) == (len(ids), round(0.1 * len(ids)))
    os.truncate("a.bin", Path("a.bin").stat().st_size - (2 if header else 1))
    with pytest.raises(FirthError, match=r"a.bin has .* cut short"):
        _ = data_of("a.bin").corpus.store


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda ds, index: os.truncate(ds, ds.stat().st_size - 2), "cut short"),
        (lambda ds, index: os.truncate(ds, 0), "cut short"),
        (lambda ds, index: os.truncate(index, 80), "cut short"),
        (lambda ds, index: os.truncate(index, 81), "cut short"),
        (lambda ds, index: index.unlink(), "is missing"),
        (lambda ds, index: ds.unlink(), "is missing"),
        (lambda ds, index: np.memmap(ds, "<u2", "r+").put(300, 999), "has the id 999"),
        (lambda ds, index: np.memmap(index, "<u8", "r+").put(50, 3), "out of order"),
    ],
)
def test_damaged_shard_is_named(texts, damage, cause):
    write_tokenizer()
    shard = write_shards(texts)[1]
    damage(shard, shard.with_suffix(".ds.index"))
    with pytest.raises(FirthError, match=f"{shard.name}.*{cause}"):
        data_of().train_batch(0)


def test_shards_of_another_tokenizer_are_refused(texts):
    write_tokenizer()
    write_shards(texts)
    write_tokenizer(spare=100)
    with pytest.raises(FirthError, match="end with the id 51, which is not this tokenizer's"):
        data_of().train_batch(0)


def test_corpus_passes_four_billion_tokens_and_every_id_is_checked():
    write_tokenizer()
    tokens, at = 5_000_000_000, 4_999_999_000
    with Path("a.ds").open("wb") as file:  # a sparse file
        file.truncate(2 * tokens)
    np.arange(2500, tokens + 1, 2500, dtype="<u8").tofile("a.ds.index")
    np.memmap("a.ds", "<u2", "r+")[at : at + 3] = 7, 8, 999
    data = data_of("a.ds")
    assert data.train_batch(10**6).ids_BT.shape == (32, 64)
    circle, position = CircularStream(data.corpus.store.train, data.vocabulary), at + at // 2500
    assert circle[np.arange(position - 1, position + 2)].tolist() == [0, 7, 8]
    assert data.counts().min(initial=1, where=np.arange(data.vocabulary.size) < 52) > 0
    with pytest.raises(FirthError, match=r"a.ds has the id 999"):
        circle[np.array([position + 2])]


def test_model_learns_from_shards_that_stay_in_place(clusters, monkeypatch):
    write_tokenizer()
    write_shards(clusters.read_text().splitlines())
    monkeypatch.setenv("FIRTH_CACHE", "cache")
    data = ["data=tokens", "data.path=shards", "tokenizer=pretrained", "tokenizer.name=tokenizer.json"]
    small = "model=causal model.dim=32 loader.seq_len=16 trainer.max_steps=60 loader.document_mask=true"
    assert "1,980 document(s)" in firth_command("prepare", *data, "model=causal").ok().out
    firth_command("train", *data, *small.split(), "run_dir=run").ok()
    assert result_of(Path("run"))["val/nll"] < result_of(Path("run"))["val/unigram_nll"] - 0.5
    assert not Path("cache/corpora").exists()
    for settings in (["model=causal"], ["model=cbow"]):
        assert "tokenizer=pretrained" in firth_command("train", *data[:2], *settings).refusal()
