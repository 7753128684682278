import json
import os
import signal
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from firth.corpus import StateOfTheUnion
from firth.tracking.dashboard import workspace
from firth.training.module import BaseModule
from tests.support import firth_command, firth_process, history_of, processes_of, python_process, result_of


def leet(*arguments):
    return python_process("-m", "wandb", "leet", *arguments).json()


def of_type(kind, record):
    lines = python_process("-m", "wandb", "leet", "inspect", "--json", record).ok().out.splitlines()
    return [entry[kind] for entry in map(json.loads, lines) if entry["type"] == kind]


def records(run):
    """The offline records of a run, in the order in which they were begun."""
    return sorted(Path(run, "wandb").glob("offline-run-*"))


def small(corpus):
    return ["train", "data=text", f"data.path={corpus}", "model.dim=16", "trainer.max_steps=9", "run_dir=run"]


def stop_and_resume(monkeypatch, *arguments):
    with monkeypatch.context() as patch:
        stop = lambda self, *_: self.global_step == 4 and signal.raise_signal(signal.SIGTERM)  # noqa: E731
        patch.setattr(BaseModule, "on_train_batch_end", stop)
        assert firth_command(*arguments).status == 128 + signal.SIGTERM
    return firth_command("resume", "run").ok()


@pytest.mark.matrix
@pytest.mark.parametrize("last", [True, False])
def test_sweep_on_two_ranks_gives_a_group_of_runs_that_fills_the_dashboard(last):
    passages = StateOfTheUnion().passages()
    Path("text").write_text("\n".join(next(passages).text for _ in range(2000)))
    settings = "model=skipgram,xlnet model.dim=16 hardware=ddp_cpu logger=wandb debug=fast run_dir=out"
    settings = [*settings.split(), "data=text", "data.path=text", "tokenizer=word"]
    firth_command("train", *([*settings, "-m"] if last else ["-m", *settings])).ok()
    assert not processes_of(os.environ["FIRTH_TEST"])
    assert sorted(path.name for path in Path("out").glob("[!.]*")) == ["0", "1", "report.html", "sweep.json"]

    runs = [of_type("run", record)[0] for job in "01" for record in records(f"out/{job}")]
    assert [run["display_name"] for run in runs] == ["model=skipgram", "model=xlnet"]
    assert runs[0]["run_group"] == runs[1]["run_group"] != ""
    assert runs[0]["run_id"] != runs[1]["run_id"]
    summaries = [leet("summary", f"out/{job}/wandb") for job in "01"]
    assert [(s["state"], s["config"]["hardware"]["devices"]) for s in summaries] == [("finished", 2)] * 2
    logged = {key.removesuffix(".nrows") for s in summaries for key in (*s["history_keys"], *s["summary"])}
    panels = [panel for section in workspace("someone", "firth").sections for panel in section.panels]
    shown = {
        getattr(panel, "table_name", None) or (getattr(panel, "y", None) or panel.metrics)[0]
        for panel in panels
    }
    assert {"val/gap_nll", "examples"} <= shown <= logged


def test_resume_continues_the_same_wandb_run(clusters, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")  # were it to try, it would reach no one
    errors = stop_and_resume(monkeypatch, *small(clusters), "logger=wandb", "logger.log_model=true").err
    assert "no key" in errors
    assert "wandb sync run/wandb" in errors
    parts = [leet("history", record, "--keys", "train/loss") for record in records("run")]
    assert [(part["run_id"], part["exit_code"]) for part in parts] == [
        (parts[0]["run_id"], code) for code in (1, 0)
    ]
    losses = [(row["_step"], row["train/loss"]) for part in parts for row in part["rows"]]
    assert losses == [(row["step"], row["train/loss"]) for row in history_of(Path("run"))]
    (model,) = [a for a in of_type("artifact", records("run")[-1]) if a["type"] == "model"]
    assert "model.safetensors" in [entry["path"] for entry in model["manifest"]["contents"]]


@pytest.mark.matrix
def test_run_goes_offline_when_the_server_refuses_its_key(clusters, monkeypatch):
    class Refuse(BaseHTTPRequestHandler):
        def do_POST(self):
            asked.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_error(401)

    asked = []
    with HTTPServer(("127.0.0.1", 0), Refuse) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        monkeypatch.delenv("WANDB_MODE")
        trained = firth_process(*small(clusters), "logger=wandb")
        dashboard = firth_process("dashboard", "--entity", "someone")
        server.shutdown()
    assert asked
    assert "cannot go online" in trained.ok().err
    assert leet("summary", records("run")[0])["state"] == "finished"
    assert "did not save the dashboard" in dashboard.refusal()


def test_wandb_settings_are_checked_before_any_work(clusters):
    assert "project" in firth_command(*small(clusters), "logger=wandb", "logger.project=a/b").refusal()
    assert not Path("run").exists()


def test_tensorboard_has_the_history_across_a_resume(clusters, monkeypatch):
    stop_and_resume(monkeypatch, *small(clusters), "logger=tensorboard")
    events = EventAccumulator("run/tensorboard").Reload()
    assert [event.step for event in events.Scalars("train/loss")] == [*range(1, 10)]
    assert events.Scalars("val/nll")[-1].value == pytest.approx(result_of(Path("run"))["val/nll"])
    assert "fruit1\n" in next(Path("run/tensorboard").rglob("metadata.tsv")).read_text()
