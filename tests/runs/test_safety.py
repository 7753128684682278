"""Stored settings run no code, a user's text leaves no copy, and a run needs only its own folder."""

import json
import os
import resource
import shutil
import signal
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
import torch
import yaml
from lightning import Callback

import firth
from firth import FirthError
from firth.io.private import temporary_folder
from firth.runs.inputs import keep_init_from
from firth.training.module import BaseModule
from firth.transformer import TransformerXL
from tests.published.tiny import saved
from tests.support import assert_same_run, firth_command, python_process, write_labelled

OPENS_A_FILE = {"_target_": "builtins.open", "file": "made by the folder", "mode": "w"}
TINY = ["model.dim=8", "model.heads=2", "model.layers=1", "loader.seq_len=8", "loader.batch_size=2"]
TINY += ["loader.val_tokens=64", "tokenizer=word", "trainer.max_steps=4"]


@contextmanager
def after_step(step, action):
    def hook(model, *_):
        if model.global_step == step:
            action()

    with mock.patch.object(BaseModule, "on_train_batch_end", hook):
        yield


def stop():
    signal.raise_signal(signal.SIGTERM)


def edit(path, change):
    content = (
        yaml.safe_load(Path(path).read_text())
        if path.endswith(".yaml")
        else json.loads(Path(path).read_text())
    )
    change(content)
    Path(path).write_text(yaml.safe_dump(content) if path.endswith(".yaml") else json.dumps(content))


def hub_folder():
    shutil.copytree(saved("bert"), "downloaded")
    model = {"_target_": "firth.transformer.Masked", "approximation": OPENS_A_FILE}
    note = {"format": "firth-model", "format_version": 2, "model": model}
    edit("downloaded/config.json", lambda config: config.update(firth=note))
    return "downloaded"


@pytest.mark.parametrize(
    "arguments",
    [
        "model=masked data=text data.path=a.csv init_from=downloaded",
        "model=classifier data.path=a.csv init_from=downloaded",
        "-m seed=0 model=classifier data.path=a.csv init_from=downloaded",
        "data=text data.path=a.csv approximation=hierarchical_softmax approximation.tree=learned "
        "approximation.vectors=downloaded",
    ],
)
def test_class_that_a_downloaded_folder_names_is_not_run(arguments, capfd):
    write_labelled(Path("a.csv"))
    hub_folder()
    outcome = firth_command("train", *arguments.split())
    assert outcome.status
    assert "builtins.open, which is not part of Firth" in outcome.err + capfd.readouterr().err
    assert not Path("made by the folder").exists()


def test_python_follows_the_same_rule_and_trust_code_lifts_it(clusters):
    for use in (firth.load, lambda folder: firth.train(clusters, model="masked", init_from=folder)):
        with pytest.raises(FirthError, match="trust_code=True"):
            use(Path("downloaded") if Path("downloaded").exists() else hub_folder())
    assert not Path("made by the folder").exists()
    firth_command("train", "model=masked", "init_from=downloaded", "--trust-code")
    assert Path("made by the folder").exists()


class Own(TransformerXL):
    pass


def test_class_that_the_users_own_config_names_is_allowed(clusters):
    own, data = f"backbone._target_={__name__}.Own", ["model=xlnet", "data=text", f"data.path={clusters}"]
    firth_command("train", *data, *TINY, own, "run_dir=first").ok()
    again = [*data, "init_from=first", "debug=fast"]
    assert "--trust-code" in firth_command("train", *again).refusal()
    firth_command("train", *again, own).ok()
    Path("conf/backbone").mkdir(parents=True)
    Path("conf/backbone/own.yaml").write_text(f"_target_: {__name__}.Own")
    firth_command("train", "--config-dir", "conf", *again).ok()
    assert (
        type(
            firth.train(
                clusters, "debug=fast", model="xlnet", init_from=firth.load("first", trust_code=True)
            ).module.backbone
        )
        is Own
    )


def test_stored_run_runs_no_code_in_a_resume_or_a_report(clusters):
    with after_step(2, stop):
        firth_command("train", "model=xlnet", "data=text", f"data.path={clusters}", *TINY, "run_dir=run")
    shutil.copytree("run", "submitted")
    edit("run/config.yaml", lambda config: config["callbacks"].update(other=OPENS_A_FILE))
    assert "--trust-code" in firth_command("resume", "run").refusal()
    firth_command("report", "run").ok()
    launcher = {"executor": "local", "setup": ["touch 'made by the folder'"]}
    edit("submitted/config.yaml", lambda config: config.update(launcher=launcher))
    assert "launcher.setup" in firth_command("resume", "submitted").refusal()
    checkpoint = torch.load("run/checkpoints/last.ckpt")
    checkpoint["firth"]["reading"]["model"] = {"context": OPENS_A_FILE}
    torch.save(checkpoint, "other.ckpt")
    assert "names a class" in firth_command("train", "model=xlnet", "ckpt_path=other.ckpt").refusal()
    assert not Path("made by the folder").exists()


@pytest.fixture
def holders(tmp_path, monkeypatch):
    """Returns the files that hold a word, anywhere that Firth writes."""
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("FIRTH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))

    def find(word=""):
        files = (path for path in tmp_path.rglob("*") if path.is_file())
        return sorted(str(path.relative_to(tmp_path)) for path in files if word.encode() in path.read_bytes())

    return find


def notes(clusters):
    lines = clusters.read_text().splitlines()[:300]
    return pd.DataFrame({"patient": "Confidential", "text": lines, "label": [line[:4] for line in lines]})


@pytest.mark.parametrize("model", ["skipgram", "xlnet", "classifier"])
def test_texts_leave_nothing_on_disk_without_a_run_dir(holders, clusters, vectors_run, model):
    source = {"init_from": firth.load(vectors_run)} if model == "classifier" else {}
    firth.train(
        notes(clusters), *(TINY if model == "xlnet" else ["trainer.max_steps=4"]), model=model, **source
    )
    with after_step(2, lambda: 1 / 0), pytest.raises(ZeroDivisionError):
        firth.train(
            notes(clusters), *(TINY if model == "xlnet" else ["trainer.max_steps=4"]), model=model, **source
        )
    assert holders() == []


@pytest.mark.parametrize("model", ["skipgram", "classifier"])
def test_run_keeps_the_columns_that_it_reads_until_it_has_finished(holders, clusters, vectors_run, model):
    settings = {"init_from": firth.load(vectors_run)} if model == "classifier" else {}
    settings |= {"model": model, "max_steps": 6, "threads": 1}
    line = notes(clusters)["text"][7]
    with after_step(2, stop), pytest.raises(SystemExit):
        firth.train(notes(clusters), run_dir="stopped", **settings)
    assert holders("Confidential") == []
    assert holders(line) == ["stopped/firth-private-copy/texts.jsonl"]
    Path("stopped").rename("moved")
    firth_command("resume", "moved").ok()
    firth.train(notes(clusters), run_dir="whole", **settings)
    assert_same_run("moved", "whole")
    assert holders(line) == []
    assert not [name for name in holders() if not name.startswith(("moved", "whole")) or ".ids" in name]


def test_piped_text_is_kept_for_a_resume_and_stays_out_of_the_cache(holders, clusters):
    settings = ["train", "data=text", "data.path=-", "trainer.max_steps=4", "hardware.threads=1"]
    firth_command(*settings, "run_dir=whole", stdin=clusters.read_text()).ok()
    with after_step(2, stop):
        assert firth_command(*settings, "run_dir=run", stdin=clusters.read_text()).status == 143
    firth_command("resume", "run").ok()
    assert_same_run("run", "whole")
    assert not [name for name in holders() if name.startswith(("cache", "run/firth-private-copy"))]


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize("case", ["skipgram", "xlnet", "masked", "classifier", "probe", "tokenizer"])
def test_run_resumes_without_the_model_that_it_started_from(clusters, vectors_run, xlnet_run, case, killed):
    source = {"skipgram": vectors_run, "probe": vectors_run, "xlnet": xlnet_run}.get(case) or saved(
        "bert", ""
    )
    shutil.copytree(source, "source")
    Path("new.txt").write_text(clusters.read_text()[:9000] + "\nnovel words fruit1" * 9)
    text = "data=text data.path=new.txt loader.val_tokens=64"
    settings = {
        "skipgram": f"{text} init_from=source",
        "xlnet": f"{text} model=xlnet init_from=source",
        "masked": f"{text} model=masked loader.seq_len=16 init_from=source",
        "tokenizer": f"{text} model=causal model.dim=8 tokenizer=pretrained tokenizer.name=source",
    }.get(case, f"model=classifier data.path={write_labelled(Path('a.csv'))} init_from=source")
    arguments = ["train", *settings.split(), "trainer.max_steps=5", "hardware.threads=1"]
    firth_command(*arguments, "run_dir=whole").ok()
    if killed:  # before any checkpoint was due
        with after_step(2, lambda: 1 / 0), pytest.raises(ZeroDivisionError):
            firth_command(*arguments, "run_dir=run")
    else:
        with after_step(2, stop):
            assert firth_command(*arguments, "run_dir=run").status == 143
    shutil.rmtree("source")
    firth_command("resume", "run").ok()
    assert_same_run("run", "whole")


def test_waiting_job_of_a_sweep_begins_without_the_model_that_it_starts_from(vectors_run):
    shutil.copytree(vectors_run, "source")
    settings = [
        "-m",
        "seed=0,1",
        "model=classifier",
        "data.path=-",
        "init_from=source",
        "debug=fast",
        "run_dir=sweep",
    ]
    with mock.patch("firth.cli.resume.run_jobs", side_effect=KeyboardInterrupt):
        firth_command("train", *settings, stdin=write_labelled(Path("a.csv")).read_text())
    shutil.rmtree("source")
    Path("sweep").rename("moved")
    for job in ("moved/0", "moved/1"):
        firth_command("resume", job).ok()
    firth_command("resume", "moved").ok()
    assert not Path("moved/firth-private-copy").exists()


def test_text_that_a_killed_process_left_is_deleted_by_the_next_run(holders, clusters):
    program = (
        "import os; from firth.io.private import copy_pipe; import io; "
        "copy_pipe(io.BytesIO(b'Confidential')); os.kill(os.getpid(), 9)"
    )
    python_process("-c", program, env=os.environ | {"TMPDIR": tempfile.gettempdir()})
    assert len(holders("Confidential")) == 1
    with temporary_folder() as in_use:
        firth.train(notes(clusters), max_steps=2)
        assert in_use.exists()
    assert holders() == []


class AddsLayers(Callback):
    def __init__(self, hook):
        setattr(
            self, hook, lambda trainer, model, **_: model.backbone.add_module("lora", torch.nn.Linear(2, 2))
        )


class Forgetful(TransformerXL):
    def __init__(self, activation="gelu", norm="post", width=3):
        super().__init__(activation, norm)
        self.width, self.extra = width + 1, torch.nn.Linear(width, 2)


@pytest.mark.parametrize(
    "change",
    [
        f"callbacks.lora._target_={__name__}.AddsLayers callbacks.lora.hook=setup",
        f"callbacks.lora._target_={__name__}.AddsLayers callbacks.lora.hook=on_train_start",
        f"backbone._target_={__name__}.Forgetful",
    ],
)
def test_run_whose_model_would_not_load_fails_before_it_trains(clusters, change):
    with after_step(1, lambda: pytest.fail("It has trained.")):
        outcome = firth_command(
            "train", "model=xlnet", "data=text", f"data.path={clusters}", *TINY, *change.split()
        )
    assert "could not be loaded once it is saved" in outcome.refusal()


def test_model_that_was_changed_after_it_was_built_is_not_saved(xlnet_run):
    model = firth.load(xlnet_run)
    model.module.backbone.add_module("lora", torch.nn.Linear(2, 2))
    with pytest.raises(FirthError, match=r"backbone\.lora\.weight was added"):
        firth.save(model, "changed")


@pytest.mark.parametrize("name", ["x.onnx", "x.gguf", "x.pt", "x.npy.gz"])
def test_export_to_the_name_of_a_format_that_firth_lacks_is_refused(vectors_run, name):
    for model in (vectors_run, saved("bert"), saved("bert", "ForSequenceClassification")):
        assert "Firth does not write" in firth_command("export", model, name).refusal()
    assert not os.listdir()  # noqa: PTH208


@pytest.mark.parametrize("head", [None, "ForSequenceClassification"])
def test_export_to_a_full_disk_gets_a_message_and_leaves_nothing(head):
    model, limits = firth.load(saved("bert", head)), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(FirthError, match="Cannot write out: File too large"):
            model.export("out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("model", ["xlnet", "mpnet"])
def test_default_permutation_model_scores_and_generates_with_no_warning(clusters, caplog, model):
    for recipe, warns in (([], False), (["experiment=paper"], True)):
        trained = firth.train(clusters, *recipe, *TINY, model=model)
        caplog.clear()
        trained.score("fruit1 fruit2")
        trained.generate("fruit1", 3)
        assert ("was trained to predict" in caplog.text) == warns


def test_read_only_model_can_be_kept_for_a_waiting_job(tmp_path):
    (model := tmp_path / "vectors.txt").write_text("1 2\nword 0.5 1.5\n")
    model.chmod(0o444)
    (sweep := tmp_path / "sweep").mkdir()
    keep_init_from({"init_from": str(model)}, sweep)
    assert [file.read_text() for file in sweep.rglob("vectors.txt")] == [model.read_text()]
