"""Writes `stored/` with the code of a release. Run it once for each release, and never to make a test pass.

git archive 459d959 --prefix=release/ | tar -x
PYTHONPATH=release/src:. python tests/release/write.py release tests/release/stored/459d959
"""

import importlib
import json
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path
from unittest import mock

import firth
from firth.training.module import BaseModule
from tests.release import recipes_459d959
from tests.release.recipes import (
    MISREAD,
    MISREAD_RUNS,
    PACKAGES,
    RUNS,
    STOPPED_AT,
    SWEEP,
    answers,
    arguments_of,
)
from tests.support import firth_command, write_clusters, write_labelled


def stop(*arguments):
    def hook(model, *_):
        if model.global_step == STOPPED_AT:
            signal.raise_signal(signal.SIGTERM)

    with mock.patch.object(BaseModule, "on_train_batch_end", hook):
        assert firth_command(*arguments).status == 143


def stop_sweep(sweep, *_):
    """One job finishes, one is stopped, and one never starts."""
    firth_command("resume", sweep.jobs[0].folder.path).ok()
    stop("resume", sweep.jobs[1].folder.path)
    sys.exit()


def write_misread():
    for name, text in MISREAD.items():
        Path(name).write_bytes(text.encode())
    for name, settings in MISREAD_RUNS.items():
        firth_command("train", *settings.split(), f"run_dir=finished/{name}").ok()
        stop("train", *settings.split(), f"run_dir=stopped/{name}")


def write_05fe381(release):
    write_clusters(Path("corpus.txt"), lines=250)
    write_labelled(Path("labelled.csv"), rows=50)
    shutil.copytree(release / "examples" / "extending", "extending")
    sys.path.insert(0, "extending")
    found = {}
    for name, settings in RUNS.items():
        firth_command("train", *settings.split(), f"run_dir=finished/{name}").ok()
        stop("train", *settings.split(), f"run_dir=stopped/{name}")
        found[name] = answers(name, firth.load(f"finished/{name}", trust_code=True))
    write_misread()
    firth.load("finished/xlnet").export("exported")
    with mock.patch("firth.cli.resume.run_jobs", stop_sweep):
        firth_command("train", *SWEEP.split(), "run_dir=sweep").ok()
    Path("answers.json").write_text(json.dumps(found) + "\n")
    packages = [importlib.import_module(f"firth{name}") for name in PACKAGES]
    names = {f"{p.__name__}.{name}": arguments_of(getattr(p, name)) for p in packages for name in p.__all__}
    Path("names.json").write_text(json.dumps(names) + "\n")


def write_459d959(release):
    import datasets

    from tests.published.tiny import saved

    recipes, found = recipes_459d959, {}
    write_clusters(Path("corpus.txt"), lines=250)
    write_labelled(Path("labelled.csv"), rows=50)
    for name, text in recipes.FILES.items():
        Path(name).write_bytes(text.encode())
    rows = {"text": [f"{topic}{n}" for n in range(10) for topic in ("tool", "fruit")], "label": [0, 1] * 10}
    table = datasets.Dataset.from_dict(rows).cast_column(
        "label", datasets.ClassLabel(names=["tool", "fruit"])
    )
    table.to_parquet("names.parquet")
    shape = {"hidden_size": 8, "num_hidden_layers": 1, "intermediate_size": 8}
    shutil.copytree(saved("bert", "ForPreTraining", **shape), "bert")
    for name, settings in (recipes.RUNS | recipes.MISREAD_RUNS).items():
        firth_command("train", *settings.split(), f"run_dir=finished/{name}").ok()
        stop("train", *settings.split(), f"run_dir=stopped/{name}")
        found[name] = recipes.answers(name, firth.load(f"finished/{name}"))
    with mock.patch("firth.cli.resume.run_jobs", stop_sweep):
        firth_command("train", *recipes.SWEEP.split(), "run_dir=sweep").ok()
    Path("answers.json").write_text(json.dumps(found) + "\n")


if __name__ == "__main__":
    release, out = (Path(argument).absolute() for argument in sys.argv[1:])
    assert Path(firth.__file__).is_relative_to(release)
    out.mkdir(parents=True)
    os.chdir(out)
    sys.dont_write_bytecode = True
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, FIRTH_CACHE=cache),
        mock.patch.multiple(Path, absolute=lambda path: path, cwd=Path),  # stored paths stay relative
    ):
        {"05fe381": write_05fe381, "459d959": write_459d959}[out.name](release)
    for path in [*Path().rglob("report.html"), *Path().rglob(".lock")]:  # both are made again
        path.unlink()
