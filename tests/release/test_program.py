"""Programs that were written against a release. Change one only by an upgrade step from CHANGELOG.md."""

import importlib
import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning import Trainer

import firth
from firth.approximation import HierarchicalSoftmax, NegativeSampling
from firth.corpus import Corpus, TextFiles, UnigramTokenizer, WordTokenizer
from firth.finetune import Classifier, Labelled, LabelledData, TextClassifier
from firth.tracking import Tracker
from firth.transformer import Masked, Permutation, Span, Task, Text, TransformerData, XLNet
from firth.word2vec import CBOW, SkipGram, Word2VecData, pilot_vectors
from tests.release.recipes import arguments_of, upgraded
from tests.support import firth_command

STORED = Path(__file__).parent / "stored" / "05fe381"
NAMES = json.loads(upgraded((STORED / "names.json").read_text()))
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}


def words():
    return Corpus(TextFiles(STORED / "corpus.txt"), WordTokenizer(min_count=2), val_fraction=0.1)


@pytest.mark.parametrize("name", NAMES)
def test_name_is_still_public_and_takes_its_arguments(name):
    package, _, attribute = name.rpartition(".")
    module = importlib.import_module(package)
    assert attribute in module.__all__
    positional, keywords = arguments_of(getattr(module, attribute))
    assert len(positional) >= len(NAMES[name][0])
    assert set(keywords) >= set(NAMES[name][1])
    for now, released in zip(positional, NAMES[name][0], strict=False):
        assert now == released or released not in positional  # it may have a new name beside the old one


def test_word_vectors_and_a_classifier_on_them():
    corpus = words()
    model = CBOW(HierarchicalSoftmax("learned", pilot_vectors(corpus)), dim=8, subsample=0, optimizer="sgd")
    (trainer := Trainer(max_epochs=10, **QUIET)).fit(model, Word2VecData(corpus))
    assert model.scores["val/nll"] < model.scores["val/unigram_nll"]
    assert trainer.callback_metrics["val/nll"] == pytest.approx(model.scores["val/nll"])
    firth.save(model, "vectors")
    assert firth.load("vectors").similar("tool1")[0].word.startswith("tool")

    classifier = Classifier("vectors")
    Trainer(max_steps=40, **QUIET).fit(classifier, LabelledData(Labelled(STORED / "labelled.csv"), 8))
    firth.save(classifier, "classifier")
    assert isinstance(loaded := firth.load("classifier"), TextClassifier)
    assert loaded.predict("river1 river2")[0].label == "river"


def test_own_loss_for_word_vectors():
    class Halved(SkipGram):
        def loss(self, windows):
            return super().loss(windows) / 2

    model = Halved(NegativeSampling(noise_words=3), dim=8, lr=1e-9)
    Trainer(max_steps=2, **QUIET).fit(model, Word2VecData(words()))
    assert model.scores["train/loss"] == pytest.approx(4 * math.log(2) / 2, 1e-4)


def test_hooks_of_an_objective_are_called_and_can_call_their_parents():
    calls = set()

    class Watching:
        def make_gap_task(self, text, gap_BT, random):
            calls.add("gaps")
            return super().make_gap_task(text, gap_BT, random)

    class Watched(Watching, Masked):
        def make_task(self, text, random):
            calls.add("training")
            task = super().make_task(text, random)
            return Task(input_BT=task.input_BT, order_BT=task.order_BT, target_BT=task.target_BT)

        def make_held_out_task(self, text, random):
            calls.add("held out")
            return super().make_held_out_task(text, random)

        def on_train_batch_end(self, *_):
            calls.add("Lightning")

    model = Watched(dim=8, heads=2)
    Trainer(max_steps=2, val_check_interval=2, **QUIET).fit(model, TransformerData(words(), 4, 8))
    assert calls == {"training", "held out", "gaps", "Lightning"}
    assert {"train/loss", "train/lr", "train/tokens_per_second", "val/gap_nll"} <= set(model.scores)


def test_own_permutation_and_a_task_made_by_hand():
    class Odd(Permutation):
        def targets(self, text, random):
            return text.eligible_BT & (np.arange(text.ids_BT.shape[1]) % 2 == 1)

    model = XLNet(permutation=Odd(), dim=8, heads=2)
    Trainer(max_steps=2, **QUIET).fit(model, TransformerData(words(), batch_size=4, seq_len=8))
    ids, everywhere = np.array([[1, 2, 3, 4]]), np.ones((1, 4), bool)
    text = Text(ids, np.roll(ids, 1), everywhere, everywhere, everywhere)
    task = model.make_task(text, np.random.default_rng(0))
    assert task.target_BT.tolist() == [[False, True, False, True]]
    first, second = (
        model.eval().encode(text, replace(task, order_BT=np.array([ranks])))[0]
        for ranks in ([0, 1, 0, 2], [0, 2, 0, 1])
    )
    assert not torch.allclose(first, second)
    assert model.approximation.log_probs(first).exp().sum(1).tolist() == pytest.approx([1, 1])


def test_released_checkpoint_loads_and_a_plain_trainer_goes_on_from_it():
    stopped, finished = (STORED / kind / "xlnet/checkpoints/last.ckpt" for kind in ("stopped", "finished"))
    settings = {"dim": 8, "heads": 2, "mem_len": 6, "dropout": 0.1, "micro_batch_size": 3}
    model = XLNet(permutation=Span(6, 0, 0), optimizer=None, lr=2e-3, **settings)
    corpus = Corpus(TextFiles(STORED / "corpus.txt"), UnigramTokenizer(300), val_fraction=0.1)
    Trainer(max_steps=14, **QUIET).fit(
        model, TransformerData(corpus, 4, 12, shuffle=False), ckpt_path=stopped
    )
    for released in (XLNet.load_from_checkpoint(finished), XLNet.load_from_checkpoint(finished, "cpu")):
        torch.testing.assert_close(model.state_dict(), released.state_dict(), rtol=0, atol=2e-4)


class Diary(Tracker):
    events = None

    def open(self, folder, run_id, config, step):
        self.events.append(("open", config["model"]["dim"], step))

    def log(self, metrics, step):
        self.events.extend(("log", step) for name in metrics if name == "train/loss")

    def conclude(self, findings):
        self.events.append(("conclude", findings.result["steps"], findings.vectors.shape))

    def close(self, finished):
        self.events.append(("close", finished))


def test_own_tracker(monkeypatch):
    monkeypatch.setattr(Diary, "events", [])
    Path("conf/logger").mkdir(parents=True)
    Path("conf/logger/diary.yaml").write_text(f"_target_: {__name__}.Diary")
    settings = f"data=text data.path={STORED / 'corpus.txt'} model.dim=8 trainer.max_steps=2 logger=diary"
    firth_command("train", "--config-dir", "conf", *settings.split()).ok()
    assert Diary.events == [("open", 8, 0), ("log", 1), ("log", 2), ("conclude", 2, (50, 8)), ("close", True)]
