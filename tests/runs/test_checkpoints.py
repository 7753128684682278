"""A checkpoint is a model, and a run can go on from one."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import firth
from firth.transformer import Transformer, TransformerData, XLNet
from firth.word2vec import SkipGram
from tests.runs.test_lightning import FUSED, XLNET, checkpoint_of, stop_at, weights_of
from tests.support import corpus_of, firth_command, history_of, plain_trainer, result_of, write_labelled

LAST = "checkpoints/last.ckpt"


@pytest.fixture
def command(clusters):
    common = f"train data=text data.path={clusters} hardware.threads=1"
    return lambda settings, run: [*common.split(), f"run_dir={run}", *settings.split()]


def test_checkpoint_alone_answers_as_the_model_folder_does(xlnet_run, vectors_run):
    table = write_labelled(Path("t.csv"))
    classifier = (
        f"train model=classifier data=labelled data.path={table} trainer.max_steps=5 run_dir=classifier"
    )
    firth_command(*classifier.split(), f"init_from={xlnet_run / LAST}").ok()
    uses = [
        (xlnet_run, LAST, ["score"]),
        (xlnet_run, LAST, ["fill", "tool1 [BLANK]"]),
        (xlnet_run, LAST, ["generate", "tool1", "--seed=0"]),
        (vectors_run, LAST, ["similar", "tool1"]),
        (vectors_run, LAST, ["eval", "--text", table]),
        (Path("classifier"), "checkpoints/best.ckpt", ["predict"]),
    ]
    for run, name, (use, *arguments) in uses:
        shutil.copy(run / name, "alone.ckpt")
        answers = [
            firth_command(use, m, *arguments, stdin="tool1 tool2\n").ok().out for m in ("alone.ckpt", run)
        ]
        assert answers[0] == answers[1] != ""


def test_stopped_run_is_a_model(command, monkeypatch):
    stop_at(7, monkeypatch, command(FUSED, "stopped"))
    assert "its checkpoint of step 7" in firth_command("similar", "stopped", "tool1").ok().err
    firth_command(*command("init_from=stopped model.lr=1e-30 trainer.max_steps=1", "next")).ok()
    np.testing.assert_array_equal(
        firth.load("next").vectors, checkpoint_of(f"stopped/{LAST}")["state_dict"]["embedding.weight"]
    )


def test_load_from_checkpoint_takes_lightnings_arguments(xlnet_run):
    Path("hparams.yaml").write_text("mem_len: 5")
    model = Transformer.load_from_checkpoint(
        xlnet_run / LAST,
        map_location="cpu",
        hparams_file="hparams.yaml",
        strict=True,
        weights_only=True,
        lr=0.5,
    )
    assert (type(model), model.mem_len, model.lr, model.seq_len) == (XLNet, 5, 0.5, 16)
    assert firth.LanguageModel(model).score("tool1 tool2") == firth.load(xlnet_run).score("tool1 tool2")
    firth.save(model, "saved")
    assert firth.load("saved").tokens("tool1") == [" tool1"]

    with pytest.raises(firth.FirthError, match="do not match"):
        XLNet.load_from_checkpoint(xlnet_run / LAST, layers=3)
    assert len(XLNet.load_from_checkpoint(xlnet_run / LAST, layers=3, strict=False).backbone.layers) == 3


def test_subclass_loads_its_own_checkpoint_and_its_parents(clusters, vectors_run):
    class Mine(XLNet):
        def __init__(self, approximation=None, extra=1, **settings):
            super().__init__(approximation, **settings)
            self.save_hyperparameters(logger=False)
            self.extra = extra

    class Vectors(SkipGram):
        pass

    model, trainer = Mine(firth.approximation.Softmax(), 7, dim=8), plain_trainer(max_steps=1)
    trainer.fit(model, TransformerData(corpus_of(clusters), 2, 8))
    trainer.save_checkpoint("mine.ckpt")
    assert Mine.load_from_checkpoint("mine.ckpt").extra == 7
    with pytest.raises(firth.FirthError, match="--trust-code"):
        firth.load("mine.ckpt")
    assert type(Vectors.load_from_checkpoint(vectors_run / LAST)) is Vectors


def test_tokenizer_file_cannot_leave_its_folder(vectors_run):
    checkpoint = checkpoint_of(vectors_run / LAST)
    checkpoint["firth"]["tokenizer_files"][str(Path("outside").absolute())] = torch.ones(1, dtype=torch.uint8)
    torch.save(checkpoint, "odd.ckpt")
    assert "damaged" in firth_command("similar", "odd.ckpt", "tool1").refusal()
    assert not Path("outside").exists()


@pytest.mark.parametrize(
    "model", [f"{XLNET} model.mem_len=4 model.dropout=0.1", FUSED], ids=["xlnet", "fused"]
)
def test_ckpt_path_under_the_same_settings_ends_as_an_uninterrupted_run(command, monkeypatch, model):
    stop_at(7, monkeypatch, command(model, "first"))
    before = Path("first", LAST).read_bytes()
    stop_at(11, monkeypatch, command(f"{model} ckpt_path=first/{LAST}", "second"))
    assert Path("first", LAST).read_bytes() == before
    shutil.rmtree("first")
    firth_command("resume", "second").ok()
    firth_command(*command(model, "whole")).ok()
    torch.testing.assert_close(weights_of("second"), weights_of("whole"), rtol=0, atol=0)
    assert history_of(Path("second"))[0]["step"] == 8


def test_ckpt_path_takes_the_new_settings_without_a_new_warm_up(command):
    paper = f"{XLNET} experiment=paper loader.shuffle=false"  # an order in which it does not stop early
    firth_command(*command(f"{paper} trainer.max_steps=10 callbacks=early_stopping", "first")).ok()
    new = f"{paper} ckpt_path=first model.lr=0.009 model.warmup=0.1 model.weight_decay=0 loader.batch_size=6"
    firth_command(*command(new, "second")).ok()
    rates = [row["train/lr"] for row in history_of(Path("second"))]
    assert rates == pytest.approx([0.009 * (20 - step) / 18 for step in range(10, 20)])
    (optimizer,) = checkpoint_of(f"second/{LAST}")["optimizer_states"]
    assert {float(state["step"]) for state in optimizer["state"].values()} == {20}
    assert [group["weight_decay"] for group in optimizer["param_groups"]] == [0]

    assert "Muon starts afresh" in firth_command(*command(f"{new} optimizer=muon", "third")).ok().err
    for change, cause in [
        ("trainer.max_steps=10", "already at step 10"),
        ("model.dim=32", "model.dim=16"),
        ("data.val_fraction=0.2", "other data"),
        ("ckpt_path=first/model", "use init_from"),
    ]:
        assert cause in firth_command(*command(f"{new} {change}", "refused")).refusal()
    assert not Path("refused").exists()


def test_test_scores_are_of_the_model_in_the_folder(command, clusters):
    shutil.copy(clusters, "test.txt")
    settings = f"{XLNET} data.test_path=test.txt checkpoint.monitor=train/lr model.lr=0.02"
    firth_command(*command(settings, "run")).ok()
    final, best = (
        firth.load(m).evaluate_text("test.txt", 64)["nll"] for m in ("run", "run/checkpoints/best.ckpt")
    )
    assert result_of(Path("run"))["test/nll"] == pytest.approx(final)
    assert final != pytest.approx(best, abs=1e-3)


def test_backbone_goes_with_init_from(command):
    firth_command(*command(f"{XLNET} backbone.norm=pre backbone.activation=relu2", "first")).ok()
    firth_command(*command("model=xlnet init_from=first debug=fast", "second")).ok()
    classifier = f"model=classifier data=labelled data.path={write_labelled(Path('t.csv'))} debug=fast"
    firth_command("train", *classifier.split(), "init_from=first", "run_dir=third").ok()
    for backbone in (firth.load("second").module.backbone, firth.load("third").module.encoder.backbone):
        assert backbone.settings() == {"activation": "relu2", "norm": "pre"}
