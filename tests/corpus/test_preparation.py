"""Preparing a corpus in shards gives the tokens of one pass, whoever does the work and however often it stops."""

import errno
import gzip
import json
import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path

import datasets
import numpy as np
import pytest

from firth.core.errors import Failed, FirthError
from firth.corpus import BPETokenizer, Corpus, HuggingFaceDataset, TextFiles, WordTokenizer, preparation
from firth.corpus.splits import SPLITS, Splitter
from tests.support import firth_command, processes_of, wait_for

TOKENIZERS = {"word": lambda: WordTokenizer(min_count=3, phrases=3), "bpe": lambda: BPETokenizer(400)}
RARER = ["utf-8-sig", "utf-16", "files", "dataset"]


def lines(count=900):
    random = np.random.default_rng(0)
    words = [f"w{n}" for n in random.zipf(1.3, 9000) % 700] + ["cafe\u0301", "%PDF-", "[1]", "{x}"] * 200
    rows = [
        " ".join(random.choice(words, random.choice([1, 9, 400], p=[0.1, 0.88, 0.02]))) for _ in range(count)
    ]
    return [random.choice(["", "", "  "]) + row + random.choice(["", "", " ", "\n"]) for row in rows]


def source_in(form):
    rows = lines()
    if form == "dataset":
        datasets.Dataset.from_dict({"words": rows, "id": range(len(rows))}).save_to_disk("saved")
        return lambda: HuggingFaceDataset("saved")
    Path("corpus").mkdir()
    if form == "jsonl":  # only the first row shows which column has the text
        objects = [{"words": row, "note": 0 if at == 0 else "a note"} for at, row in enumerate(rows)]
        Path("corpus/a.jsonl").write_text("".join(json.dumps(own) + "\n" for own in objects))
    elif form == "files":
        for at in range(0, len(rows), 30):
            data = "\n".join(rows[at : at + 30]).encode()
            Path(f"corpus/{at:04}.txt").write_bytes(gzip.compress(data) if at % 60 else data)
    else:
        Path("corpus/a.txt").write_bytes("\r\n".join(rows).encode(form))
    return lambda: TextFiles("corpus")


def tokens_of(corpus):
    streams = [getattr(corpus.store, split) for split in SPLITS]
    arrays = [array.tolist() for stream in streams for array in (stream.ids, stream.offsets)]
    return arrays, corpus.store.counts.tolist(), corpus.store.layout, corpus.tokenizer.decode(arrays[0][:500])


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
@pytest.mark.parametrize(
    "form", ["utf-8", "jsonl", *(pytest.param(form, marks=pytest.mark.matrix) for form in RARER)]
)
def test_tokens_depend_neither_on_the_shards_nor_on_the_workers(monkeypatch, form, tokenizer):
    source, found = source_in(form), []
    for workers, size in [(1, 1 << 25), (1, 3000), (3, 3000)]:
        monkeypatch.setattr("firth.corpus.sources.SHARD_BYTES", size)
        monkeypatch.setenv("FIRTH_CACHE", f"cache {workers} {size}")
        corpus = Corpus(source(), TOKENIZERS[tokenizer](), 0.05, 0.03, workers=workers)
        found.append(tokens_of(corpus))
        assert (len(corpus.entries()[0].shards) > 8) == (size == 3000 and form != "utf-16")
    assert found[0] == found[1] == found[2]
    assert all(found[0][0])


def test_splits_do_not_depend_on_how_the_passages_are_batched():
    lengths, fractions = np.random.default_rng(0).integers(1, 200, 5000), {"val": 0.05, "test": 0.1}
    whole, splitter = Splitter(fractions).assign(lengths), Splitter(fractions)
    np.testing.assert_array_equal(
        np.concatenate([splitter.assign(lengths[at : at + 3]) for at in range(0, 5000, 3)], 1), whole
    )
    assert np.bincount(whole[0], lengths)[1:] / lengths.sum() == pytest.approx([0.05, 0.1], rel=0.15)


STALLING = """
import time
from firth.corpus import BPETokenizer, Corpus, TextFiles, preparation, sources
sources.SHARD_BYTES, write = 3000, preparation.write_shard
def stalling(folder, *rest):
    write(folder, *rest)
    time.sleep(600 * (int(folder.name.split(".")[1]) >= 5))
preparation.write_shard = stalling
Corpus(TextFiles("corpus"), BPETokenizer(400), workers=3).store
"""


def test_killed_preparation_continues_from_its_finished_shards(monkeypatch, tmp_path):
    source = source_in("utf-8")
    expected = tokens_of(Corpus(source(), BPETokenizer(400)))
    monkeypatch.setenv("FIRTH_CACHE", "cache")
    process = subprocess.Popen([sys.executable, "-c", STALLING])
    wait_for(lambda: len(list(Path("cache").glob("corpora/*-shards/[0-9]"))) == 5)
    process.kill()
    process.wait()
    wait_for(lambda: not processes_of(tmp_path))  # the workers end with their parent

    monkeypatch.setattr("firth.corpus.sources.SHARD_BYTES", 3000)
    monkeypatch.setattr(BPETokenizer, "fit", None)
    written, write = [], preparation.write_shard
    monkeypatch.setattr(preparation, "write_shard", lambda *given: written.append(write(*given)))
    assert tokens_of(corpus := Corpus(source(), BPETokenizer(400), workers=1)) == expected
    assert len(written) == len(corpus.entries()[0].shards) - 5
    assert not list(Path("cache").glob("corpora/*-shards"))


def test_fault_in_a_worker_is_reported(monkeypatch):
    monkeypatch.setattr("firth.corpus.sources.SHARD_BYTES", 1 << 19)
    Path("a.txt").write_bytes(b"one two three\n" * 100_000 + b"caf\xe9\n")
    with pytest.raises(FirthError, match=r"a.txt after byte [\d,]+ is not utf-8 text at .*caf"):
        _ = Corpus(TextFiles("a.txt"), WordTokenizer(), workers=2).store
    monkeypatch.setattr(preparation, "write_shard", lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    with pytest.raises(Failed, match="A worker was killed"):
        _ = Corpus(TextFiles("a.txt"), WordTokenizer(), workers=2).store


@pytest.mark.parametrize("form", ["files", "dataset"])
def test_prepared_corpus_is_not_hashed_again_until_it_changes(monkeypatch, form):
    monkeypatch.setattr("firth.io.cache._WORTH_REMEMBERING", 20_000)  # more than any one of the files
    monkeypatch.setattr("firth.io.cache._SETTLED", 0)
    source = source_in(form)
    first = Corpus(source(), WordTokenizer()).store
    with monkeypatch.context() as patch:
        patch.delattr("hashlib.file_digest")
        patch.setattr(HuggingFaceDataset, "_hash_rows", None)
        assert Corpus(source(), WordTokenizer()).store.fingerprint == first.fingerprint
    file = Path("corpus/0000.txt") if form == "files" else next(Path("saved").glob("*.arrow"))
    file.write_bytes(file.read_bytes().replace(b"w1 ", b"w2 "))
    assert Corpus(source(), WordTokenizer()).store.fingerprint != first.fingerprint


@pytest.mark.parametrize(("words", "width"), [(65_535, 2), (65_536, 4)])
def test_ids_take_16_bits_where_they_fit(words, width):
    Path("a.txt").write_text("".join(f"w{n} w{n}\n" for n in range(words)) + "rare\n")
    ids = Corpus(TextFiles("a.txt"), WordTokenizer(min_count=2), 0).store.train.ids
    assert (ids.itemsize, ids[-1], len(set(ids.tolist()))) == (width, words, words + 1)


@pytest.mark.parametrize(
    "where",
    [
        "",
        pytest.param(
            "hardware=slurm hardware.nodes=2 hydra/launcher=submitit_local", marks=pytest.mark.matrix
        ),
    ],
)
def test_command_prepares_what_training_uses(monkeypatch, where):
    source_in("utf-8")
    monkeypatch.setenv("FIRTH_CACHE", str(Path("cache").absolute()))
    settings = ["model=causal", "tokenizer=bpe", "data=text", "data.path=corpus", "data.val_path=val.txt"]
    Path("val.txt").write_text("w1 w2\nw3\n")
    done = firth_command("prepare", *settings, *where.split()).ok()
    assert ("2 shard(s) as 2 job(s)" in done.err) == bool(where)
    log = firth_command("train", *settings, "trainer.max_steps=1", "data.workers=1", "run_dir=run").ok().err
    assert "Tokenising" not in log
    assert f"on {done.out.split('train')[1].split()[0]} tokens" in log
    assert "900 document(s)" in done.out


def test_command_refuses_what_it_cannot_keep():
    assert "never cached" in firth_command("prepare", "data=text", "data.path=-", stdin="a b\n").refusal()
    assert "data.workers" in firth_command("prepare", "data.workers=0").refusal()


def test_full_disk_in_a_worker_keeps_the_finished_shards(monkeypatch):
    source, write = source_in("utf-8"), preparation.write_shard

    def failing(folder, *rest):
        if folder.name.startswith(".5."):
            raise OSError(errno.ENOSPC, "No space left on device")
        write(folder, *rest)

    monkeypatch.setattr("firth.corpus.sources.SHARD_BYTES", 3000)
    monkeypatch.setenv("FIRTH_CACHE", "cache")
    monkeypatch.setattr(preparation, "write_shard", failing)
    with pytest.raises(FirthError, match="No space left"):
        _ = Corpus(source(), WordTokenizer(), workers=2).store
    assert len(list(Path("cache").glob("corpora/*-shards/[0-4]"))) == 5


def test_worker_of_the_users_own_pool_can_prepare(monkeypatch):
    source = source_in("utf-8")
    expected = tokens_of(Corpus(source(), WordTokenizer()))
    monkeypatch.setattr("firth.corpus.sources.SHARD_BYTES", 3000)
    monkeypatch.setenv("FIRTH_CACHE", "cache")
    monkeypatch.setitem(multiprocessing.current_process()._config, "daemon", True)
    assert tokens_of(Corpus(source(), WordTokenizer(), workers=3)) == expected
