"""Lightning's callbacks, loggers and Trainer arguments, from the config."""

import csv
import os
import shutil
import signal
from pathlib import Path

import pytest
import torch
import yaml
from lightning import Callback
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import firth
from firth.runs import read_runs
from firth.training.module import BaseModule
from tests.support import assert_same_run, firth_command, history_of, python_process, result_of

RUN = Path("run")
LIGHTNING = "lightning.pytorch"
XLNET = (
    "model=xlnet tokenizer=word model.dim=16 model.layers=1 loader.seq_len=16 loader.batch_size=4 "
    "loader.val_tokens=64 trainer.max_steps=20"
)
FUSED = "model.dim=16 model.similarity=[] model.analogies=[] trainer.max_epochs=5"  # an epoch has 6 steps
HERE = Path(__file__).parents[2]


@pytest.fixture
def command(clusters):
    common = f"train data=text data.path={clusters} hardware.threads=1"
    return lambda settings, run="run": [*common.split(), f"run_dir={run}", *settings.split()]


@pytest.fixture
def train(command):
    return lambda *arguments: firth_command(*command(*arguments))


def checkpoint_of(path):
    return torch.load(path, weights_only=True)


def weights_of(run):
    return load_file(Path(run, "model", "model.safetensors"))


def stop_at(step, monkeypatch, arguments):
    with monkeypatch.context() as patch:
        stop = lambda self, *_: self.global_step == step and signal.raise_signal(signal.SIGTERM)  # noqa: E731
        patch.setattr(BaseModule, "on_train_batch_end", stop)
        assert firth_command(*arguments).status == 143


@pytest.mark.parametrize(("model", "steps"), [(XLNET, 12), (FUSED, 18)], ids=["xlnet", "fused"])
def test_early_stopping_finishes_the_run(train, model, steps):
    stopping = "callbacks.early_stopping.patience=2 callbacks.early_stopping.min_delta=9"
    outcome = train(f"{model} callbacks=[early_stopping,lr_monitor] {stopping}").ok()
    assert f"Stopped early, at step {steps} of" in outcome.err
    assert ("fused engine" in outcome.err) == (model == FUSED)
    assert result_of(RUN)["steps"] == steps
    assert firth.load(RUN).embed("fruit1").any()

    rows = {row["step"]: row for row in history_of(RUN)}
    monitored = next(name for name in rows[0] if name.startswith("lr-"))
    assert [rows[step][monitored] for step in range(steps)] == [rows[n + 1]["train/lr"] for n in range(steps)]

    (RUN / "result.json").unlink()  # as if it had been killed just before the end
    firth_command("resume", RUN).ok()
    assert result_of(RUN)["steps"] == steps


def test_model_checkpoint_writes_checkpoints_that_are_models(train):
    node = (
        f"{{_target_:{LIGHTNING}.callbacks.ModelCheckpoint,monitor:val/gap_nll,save_top_k:2,save_last:true}}"
    )
    train(f"{XLNET} +callbacks.keep={node}").ok()
    kept = sorted(RUN.glob("lightning_logs/checkpoints/epoch*.ckpt"))
    best = sorted((row["val/gap_nll"], row["step"]) for row in history_of(RUN) if "val/gap_nll" in row)[:2]
    assert {checkpoint_of(path)["global_step"] for path in kept} == {step for _, step in best}
    assert firth_command("fill", kept[0], "fruit1 [BLANK]").ok().out
    assert checkpoint_of(RUN / "checkpoints/last.ckpt")["global_step"] == 20


class Snapshots(Callback):
    def on_train_batch_end(self, trainer, model, *_):
        torch.save(model.state_dict(), f"step{trainer.global_step}.pt")


def test_weight_averaging_gives_the_mean_of_the_steps(train):
    callbacks = f"callbacks.mean._target_={LIGHTNING}.callbacks.WeightAveraging"
    callbacks += f" callbacks.snapshots._target_={__name__}.Snapshots"
    train(f"{XLNET} {callbacks} data.test_fraction=0.02").ok()
    steps = [checkpoint_of(f"step{step}.pt") for step in range(1, 21)]
    mean = {name: torch.stack([step[name] for step in steps]).double().mean(0) for name in steps[0]}
    torch.testing.assert_close(weights_of(RUN), mean, check_dtype=False, atol=1e-5, rtol=0)
    torch.testing.assert_close(firth.load(RUN / "checkpoints/last.ckpt").module.state_dict(), weights_of(RUN))


def test_moving_average_leaves_the_tree_and_the_counts_whole_and_resumes(command, monkeypatch):
    tree = f"{XLNET} approximation=hierarchical_softmax approximation.tree=huffman"
    averaged = (
        f"{tree} callbacks.ema._target_={LIGHTNING}.callbacks.EMAWeightAveraging callbacks.ema.decay=0.9"
    )
    firth_command(*command(tree, "plain")).ok()
    firth_command(*command(averaged, "whole")).ok()
    for name in ("counts_V", "approximation.tree_children"):
        assert torch.equal(weights_of("whole")[name], weights_of("plain")[name])
    stop_at(9, monkeypatch, command(averaged))
    firth_command("resume", RUN, "--trust-code").ok()
    assert (
        Path("run/model/model.safetensors").read_bytes() == Path("whole/model/model.safetensors").read_bytes()
    )


class Jitter(Callback):
    """Its state changes in every kind of hook, and moves the weights, so a repeated or skipped hook shows."""

    def __init__(self):
        self.calls = 0

    def state_dict(self):
        return {"calls": self.calls}

    def load_state_dict(self, state):
        self.calls = state["calls"]

    def count(self, *_):
        self.calls += 1

    on_train_epoch_start = on_train_batch_start = on_validation_end = on_train_epoch_end = count

    def on_train_batch_end(self, trainer, model, *_):
        draw = trainer.strategy.broadcast(float(torch.rand(())))  # the ranks' weights must stay equal
        model.approximation.bias.data += 1e-3 * self.calls * draw
        self.log("calls", float(self.calls))
        if trainer.global_step == int(os.environ.get("KILL_AT", 0)):
            os.kill(os.getpid(), signal.SIGKILL)


RECIPE = (
    f"{XLNET} optimizer=muon scheduler=cosine model.dropout=0.1 model.mem_len=4 checkpoint.every_n_steps=3 "
    "trainer.limit_train_batches=6 callbacks=lr_monitor callbacks.jitter._target_=tests.runs.test_lightning.Jitter"
)


@pytest.mark.matrix
@pytest.mark.parametrize("hardware", ["cpu", pytest.param("ddp_cpu", marks=pytest.mark.matrix)])
def test_killed_run_with_a_callback_muon_and_cosine_resumes_to_the_same_bytes(command, monkeypatch, hardware):
    monkeypatch.setenv("PYTHONPATH", str(HERE))
    settings = f"{RECIPE} hardware={hardware}"
    for step, arguments in ((7, command(settings)), (9, ["resume", RUN, "--trust-code"])):
        killed = python_process("-m", "firth", *arguments, env=os.environ | {"KILL_AT": str(step)})
        assert killed.status in (-9, 1)
        assert not (RUN / "result.json").exists()
    assert "Jitter, which is not part of Firth" in firth_command("resume", RUN).refusal()
    firth_command("resume", RUN, "--trust-code").ok()
    firth_command(*command(settings, "whole")).ok()
    assert_same_run(RUN, "whole")
    assert (
        result_of(RUN)["calls"] == 20 + 4 + 4 + 3
    )  # batches, validations before the last, epochs begun and ended


@pytest.mark.parametrize(
    "settings",
    [
        f"{XLNET} optimizer=muon scheduler=wsd callbacks=[early_stopping,lr_monitor] backbone.norm=pre",
        f"{XLNET} trainer.accumulate_grad_batches=2 model.micro_batch_size=3 trainer.val_check_interval=5",
        f"{FUSED} optimizer=sgd optimizer.momentum=0.5 scheduler=cosine loader.batch_size=2000 model.lr=1e-3",
    ],
)
def test_options_of_conf_resume_exactly_and_without_trust(command, monkeypatch, settings):
    stop_at(4, monkeypatch, command(settings))
    stop_at(8, monkeypatch, ["resume", RUN])
    firth_command("resume", RUN).ok()
    firth_command(*command(settings, "whole")).ok()
    assert_same_run(RUN, "whole")


def test_torch_optimiser_and_scheduler_by_target(command, monkeypatch):
    settings = (
        f"{XLNET} optimizer._target_=torch.optim.RMSprop optimizer.alpha=0.9 model.lr=0.004 "
        "scheduler._target_=torch.optim.lr_scheduler.StepLR scheduler.step_size=8 scheduler.gamma=0.5"
    )
    stop_at(10, monkeypatch, command(settings))
    assert firth.load(RUN).embed("fruit1").any()  # using the model needs neither
    firth_command("resume", RUN, "--trust-code").ok()
    assert [row["train/lr"] for row in history_of(RUN)] == [0.004] * 8 + [0.002] * 8 + [0.001] * 4
    assert (
        checkpoint_of(RUN / "checkpoints/last.ckpt")["optimizer_states"][0]["param_groups"][0]["alpha"] == 0.9
    )


@pytest.mark.parametrize(
    "place",
    [
        "callbacks.x",
        "callbacks.divergence.factor",
        "optimizer",
        "scheduler.warmup",
        "logger",
        "logger.x",
        "trainer.profiler",
        "backbone",
        "backbone.activation",
        "model.lr",
    ],
)
def test_stored_config_runs_no_code_without_trust(command, monkeypatch, place):
    stop_at(2, monkeypatch, command(XLNET))
    node = config = yaml.safe_load((RUN / "config.yaml").read_text())
    *path, last = place.split(".")
    for key in path:
        node = node[key]
    node[last] = {"_target_": "os.mkdir", "path": "marker"}
    (RUN / "config.yaml").write_text(yaml.safe_dump(config))
    shutil.rmtree(RUN / "checkpoints")  # or any edit would be refused
    assert "--trust-code" in firth_command("resume", RUN).refusal()
    assert not Path("marker").exists()


def test_several_loggers_each_get_every_row(train):
    loggers = (
        f"logger=[wandb,tensorboard] logger.project=mine logger.plain._target_={LIGHTNING}.loggers.CSVLogger"
    )
    jitter = "callbacks.jitter._target_=tests.runs.test_lightning.Jitter"
    train(f"{XLNET} {loggers} {jitter}").ok()
    losses = [row["train/loss"] for row in history_of(RUN)]
    events = EventAccumulator("run/tensorboard").Reload()
    assert [event.value for event in events.Scalars("train/loss")] == pytest.approx(losses)
    with (RUN / "lightning_logs/version_0/metrics.csv").open() as file:
        assert [float(row["train/loss"]) for row in csv.DictReader(file) if row["train/loss"]] == losses
    assert "dim: 16" in (RUN / "lightning_logs/version_0/hparams.yaml").read_text()
    rows = python_process("-m", "wandb", "leet", "history", "run/wandb", "--keys", "calls").json()["rows"]
    assert [(row["_step"], row["calls"]) for row in rows] == [
        (r["step"], r["calls"]) for r in history_of(RUN)
    ]


def test_list_of_loggers_that_would_lose_one_is_refused(command):
    Path("conf/logger").mkdir(parents=True)
    Path("conf/logger/mine.yaml").write_text(f"_target_: {LIGHTNING}.loggers.CSVLogger")
    assert (
        "replaces another" in firth_command(*command("logger=[wandb,mine]"), "--config-dir", "conf").refusal()
    )


@pytest.mark.parametrize(
    ("settings", "steps", "validations"),
    [
        ("trainer.fast_dev_run=true", 1, [1]),
        ("+trainer.fast_dev_run=3", 3, [3]),
        ("trainer.max_time=00:00:00:00 trainer.min_steps=2 trainer.min_epochs=0", 2, [2]),
        (
            "trainer.max_steps=null trainer.max_epochs=2 trainer.limit_train_batches=0.01 "
            "trainer.val_check_interval=0.5",
            8,
            [2, 4, 6, 8],
        ),
        ("trainer.limit_val_batches=0.0 trainer.overfit_batches=0.01", 20, []),
        ("trainer.precision=16-mixed trainer.max_steps=2", 2, [1, 2]),
        ("trainer.precision=64 trainer.max_steps=1", 1, [1]),
        ("trainer.precision=bf16-true trainer.max_steps=1", 1, [1]),
        ("trainer.strategy=ddp trainer.accelerator=cpu trainer.devices=1 trainer.max_steps=1", 1, [1]),
        (
            "trainer.enable_progress_bar=true trainer.enable_model_summary=true "
            "trainer.enable_checkpointing=true trainer.max_steps=1",
            1,
            [1],
        ),
        ("trainer.num_sanity_val_steps=1 trainer.inference_mode=false trainer.max_steps=1", 1, [1]),
    ],
)
def test_trainer_argument_takes_effect(train, settings, steps, validations):
    train(f"{XLNET} {settings}").ok()
    assert result_of(RUN)["steps"] == steps
    assert [row["step"] for row in history_of(RUN) if "val/nll" in row] == validations
    assert firth.load(RUN).score("fruit1 fruit2")[0].log_prob < 0


def test_max_time_ends_a_long_run_as_a_finished_one(train):
    assert "Stopped early" in train(f"{FUSED} trainer.max_epochs=1000000 trainer.max_time=1").ok().err
    assert 0 < result_of(RUN)["steps"] < 6_000_000
    assert "train/loss" in result_of(RUN)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ("trainer.precision=bf16-mixed", "float32"),
        ("trainer.gradient_clip_val=1", "trainer.gradient_clip_val"),
        ("optimizer=adamw", "plain SGD"),
    ],
)
def test_setting_that_the_fused_kernel_lacks_brings_the_autograd_engine(train, settings, reason):
    notice = train(f"{FUSED} trainer.max_steps=2 {settings}").ok().err.split("Using the autograd engine")[1]
    assert reason in notice.splitlines()[0]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("trainer.barebones=true", "because it turns off"),
        ("trainer.default_root_dir=x", "Set run_dir"),
        ("trainer.max_tiem=3", "'max_time'"),
        ("trainer.max_time=soon", "DD:HH:MM:SS"),
        ("trainer.strategy=ddp_spawn", "starts the ranks"),
        ("trainer.strategy=fsdp", "strategy"),
        ("callbacks.early_stopping.patience=1", "names no class"),
        ("callbacks=early_stopping callbacks.early_stopping.pateince=1", "'patience'"),
        ("callbacks=early_stopping callbacks.early_stopping.mode=up", "`mode` can be"),
        ("callbacks.x._target_=nowhere.X", "PYTHONPATH"),
        ("callbacks.x._target_=collections.Counter", "not a lightning.Callback"),
        ("optimizer=adamw optimizer.betas=[2,3]", "Invalid beta"),
        ("optimizer.betas=[2,3]", "Each of optimizer.betas"),
        ("optimizer.betas=0.9", "two numbers"),
        ("optimizer=adamw optimizer.momentum=0.9", "does not apply to torch.optim.AdamW"),
        ("scheduler._target_=torch.optim.lr_scheduler.StepLR", "step_size"),
        ("logger._target_=collections.Counter", "neither"),
        ("backbone.activation=swish", "gelu, relu, relu2"),
        ("checkpoint.mode=up", "min, max"),
    ],
)
def test_mistake_is_refused_before_a_folder_is_made(train, settings, cause):
    assert cause in train(f"{XLNET} {settings}").refusal()
    assert not RUN.exists()


@pytest.mark.parametrize(
    "key", ["checkpoint.monitor", "callbacks=early_stopping callbacks.early_stopping.monitor"]
)
def test_metric_that_does_not_exist_is_named_with_those_that_do(train, key):
    assert "val/gap_nll" in train(f"{XLNET} {key}=val/gap_nl").refusal()


@pytest.mark.parametrize(("settings", "choose"), [("", max), ("checkpoint.mode=min", min)])
def test_monitor_chooses_the_best_checkpoint(train, settings, choose):
    train(f"{XLNET} checkpoint.monitor=train/lr {settings}").ok()
    _, step = choose((row["train/lr"], row["step"]) for row in history_of(RUN) if "val/nll" in row)
    assert checkpoint_of(RUN / "checkpoints/best.ckpt")["global_step"] == step == (4 if choose is max else 20)


@pytest.mark.parametrize("off", ["callbacks.divergence=null", "~callbacks.divergence"])
def test_divergence_check_can_be_turned_off(train, off):
    assert "diverged" in train(f"{XLNET} model.lr=3 loader.batch_size=128", "checked").refusal()
    train(f"{XLNET} model.lr=3 loader.batch_size=128 {off}").ok()
    assert max(row["train/loss"] for row in history_of(RUN)) > 9


@pytest.mark.parametrize(
    "setting", ["model.layers=1", "loader.seq_len=8", "tokenizer.vocab_size=300", "size=small"]
)
def test_sweep_over_models_takes_their_keys(clusters, monkeypatch, setting):
    monkeypatch.setattr("firth.cli.resume.run_jobs", lambda *_: None)
    firth_command("train", "-m", "model=xlnet,causal", setting, "trainer.max_time=9,10", "run_dir=out")
    groups = read_runs("out")
    assert [group.name for group in groups] == [
        f"model={model} trainer.max_time={time}" for model in ("xlnet", "causal") for time in (9, 10)
    ]
    key, value = setting.replace("size=small", "model.layers=4").split("=")
    assert {group.records[0].settings[key] for group in groups} == {int(value)}


@pytest.mark.parametrize("arguments", ["-m --cfg job model=xlnet,cbow", "model=xlnet seed=0,1 -m --cfg job"])
def test_config_of_a_sweep_is_that_of_its_first_job(arguments):
    config = yaml.safe_load(firth_command("train", *arguments.split()).ok().out)
    assert (config["model"]["_target_"], config["seed"]) == ("firth.transformer.XLNet", 0)


class Counting(Callback):
    def on_train_batch_end(self, trainer, model, *_):
        self.log("train/count", float(trainer.global_step))


def test_lightning_logger_numbers_all_steps_alike_and_does_not_move_checkpoints(train):
    extras = (
        f"callbacks.count._target_={__name__}.Counting logger.plain._target_={LIGHTNING}.loggers.CSVLogger"
    )
    train(f"{XLNET} {extras} callbacks.top._target_={LIGHTNING}.callbacks.ModelCheckpoint").ok()
    with next(RUN.glob("lightning_logs/*/metrics.csv")).open() as file:
        rows = [row for row in csv.DictReader(file) if row["train/count"]]
    assert (
        [int(row["step"]) for row in rows] == [float(row["train/count"]) for row in rows] == [*range(1, 21)]
    )
    assert len(list(RUN.glob("lightning_logs/checkpoints/*.ckpt"))) == 1


def test_share_of_a_single_validation_batch_is_that_batch(train):
    train(f"{FUSED} trainer.limit_val_batches=0.5").ok()
    assert "val/nll" in result_of(RUN)


def test_callback_that_would_retune_the_run_is_refused(train):
    finder = f"callbacks.finder._target_={LIGHTNING}.callbacks.LearningRateFinder"
    assert "-m model.lr=" in train(f"{XLNET} {finder}").refusal()
