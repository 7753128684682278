"""Every benchmark runs at a tiny size and gives a complete table. No test makes a claim about speed."""

import importlib
import json
import logging
import lzma
import math
import os
import re
import shutil
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gensim.models.fasttext import FastText, save_facebook_model
from gensim.test.utils import datapath

import benchmarks
from benchmarks import common
from firth.fast.guard import Swapped
from firth.training.callbacks import Throughput
from tests.corpus.test_token_files import write_tokenizer
from tests.published.tiny import saved
from tests.support import TOPICS, firth_command, result_of, write_labelled

SMOKE_TESTED = set()
NUMBER = r"-?\d[\d,]*\.?\d*"


def smoke_test_of(name):
    """Return a decorator that registers a test as the smoke test of a benchmark."""
    SMOKE_TESTED.add(name)
    return lambda test: test


def module(name):
    return importlib.import_module(f"benchmarks.{name}")


def tables_in(output):
    """Return each Markdown table as a list of rows, where a row maps the column titles to its cells."""
    tables = []
    for block in re.findall(r"(?:^\| .*\n)+", output, re.MULTILINE):
        header, _, *rows = [line[2:-2].split(" | ") for line in block.splitlines()]
        assert not re.search(r"\b(nan|inf|None)\b", block), block
        tables.append([dict(zip(header, row, strict=True)) for row in rows])
    return tables


def column(table, title):
    return [row[title] for row in table]


def assert_positive(table, *titles):
    for cell in (row[title] for row in table for title in titles):
        numbers = [float(number.replace(",", "")) for number in re.findall(NUMBER, cell)]
        assert numbers, table
        assert min(numbers) > 0, table


def assert_recorded(*keys):
    rows = json.loads(common.RESULTS.read_text())
    assert list(rows) == list(keys)
    for row in rows.values():
        assert row["ratios"]
        assert all(0 < ratio < math.inf for ratio in row["ratios"])


def has_kernels(model):
    return any(isinstance(value, Swapped) for part in model.modules() for value in vars(part).values())


@pytest.fixture
def bench(capsys, monkeypatch):
    """Return a function that runs a benchmark in this process and returns its tables."""
    monkeypatch.setattr(common, "CPU_MATRIX_SIZE", 128)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    loggers = map(logging.getLogger, ("firth", "gensim", "lightning.pytorch", "transformers"))
    levels = {logger: logger.level for logger in loggers}

    def run(name, options="", *more):
        capsys.readouterr()
        module(name).main([*options.split(), *map(str, more)])
        run.output = capsys.readouterr().out
        return tables_in(run.output)

    yield run
    for logger, level in levels.items():
        logger.setLevel(level)


@pytest.fixture
def fitted(monkeypatch):
    """Return the list of the Trainers that the benchmarks make."""
    trainers, make = [], common.bare_trainer

    def bare_trainer(**settings):
        trainers.append(make(**settings))
        return trainers[-1]

    monkeypatch.setattr(common, "bare_trainer", bare_trainer)
    return trainers


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Random text whose words cover some semantic analogies, some syntactic ones and part of WS-353."""
    questions = Path(datapath("questions-words.txt")).read_text().lower().splitlines()
    pairs = Path(datapath("wordsim353.tsv")).read_text().lower().splitlines()[2:40]
    words = {word for line in questions[1::500] if line[0] != ":" for word in line.split()}
    words |= {word for line in pairs for word in line.split()[:2]}
    lines = np.random.default_rng(0).choice(sorted(words), (600, 20))
    path = tmp_path_factory.mktemp("benchmarks") / "corpus.txt"
    path.write_text("".join(" ".join(line) + "\n" for line in lines))
    return path


@pytest.fixture
def fasttext(corpus, tmp_path, monkeypatch):
    """Put a stand-in for `fasttext` on the path. It reports a speed, and copies files that gensim wrote."""
    (folder := tmp_path / "bin").mkdir()
    model = FastText(corpus_file=str(corpus), vector_size=8, bucket=100, epochs=1, workers=1)
    save_facebook_model(model, str(folder / "model.bin"))
    model.wv.save_word2vec_format(folder / "model.vec")
    copy = f'cp "{folder}/model.bin" "$5.bin"; cp "{folder}/model.vec" "$5.vec"'
    (folder / "fasttext").write_text(f'#!/bin/sh\n{copy}\necho "words/sec/thread:  5000" >&2\n')
    (folder / "fasttext").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)


def run_firth_in_this_process(name, monkeypatch):
    """Make a benchmark run its `firth` commands in this process, which saves importing torch for each."""

    def python(*arguments):
        if arguments[:2] != ("-m", "firth"):
            return common.python(*arguments)
        return firth_command(*arguments[2:]).ok()

    monkeypatch.setattr(module(name), "python", python)


def test_every_benchmark_has_a_smoke_test():
    names = {path.stem for path in Path(benchmarks.__file__).parent.glob("*.py")}
    assert names - {"__init__", "charts", "common"} == SMOKE_TESTED


@smoke_test_of("word2vec")
@pytest.mark.parametrize(
    ("variants", "options"),
    [
        ("skipgram-ns cbow-hs", ""),
        pytest.param("skipgram-ns", "--gensim-rates", marks=pytest.mark.matrix),
        pytest.param(
            "skipgram-autograd skipgram-ns-300 skipgram-hs cbow-ns cbow-autograd",
            "",
            marks=pytest.mark.matrix,
        ),
    ],
)
def test_word2vec_compares_each_variant_with_gensim(bench, corpus, fitted, variants, options):
    (table,) = bench(
        "word2vec", f"--seeds 1 --epochs 1 --threads 1 {options} --variants {variants} --corpus", corpus
    )
    chosen = [module("word2vec").VARIANTS[name] for name in variants.split()]
    assert column(table, "Variant") == [variant.name for variant in chosen]
    assert_positive(table, "k words/s")
    assert_recorded(*(f"{variant.name} / gensim" for variant in chosen))
    for variant, trainer in zip(chosen, fitted, strict=True):
        model = trainer.lightning_module
        assert (model.engine, model.dim) == (variant.engine, variant.dim)
        assert getattr(model.approximation, "tree", None) == ("huffman" if variant.hierarchical else None)
        assert Throughput.of(trainer).tokens == 12_000


@pytest.mark.matrix
@pytest.mark.usefixtures("fasttext")
def test_word2vec_compares_with_fasttext_or_with_no_peer(bench, corpus):
    options = "--seeds 1 --epochs 1 --threads 1 --variants cbow-ns"
    for peers, names in (("fastText", ["fastText"]), ("", [""])):
        (table,) = bench("word2vec", f"{options} --peers {peers} --corpus", corpus)
        assert column(table, "Peer") == names
        assert_positive(table, "k words/s")
    assert_recorded("CBOW, negative sampling / fastText")


@smoke_test_of("queries")
@pytest.mark.matrix
def test_queries_get_the_same_answers_from_firth_and_gensim(bench, corpus):
    (table,) = bench("queries", "--repeats 1 --corpus", corpus)
    works = [f"Opening a {kind} vector file, and one query" for kind in ("text", "binary")]
    assert column(table, "Work") == [*works, "All 19,544 analogies"]
    assert all(len(set(answers.split(" / "))) == 1 for answers in column(table, "Answer"))
    assert_recorded(*(f"{work} / gensim" for work in column(table, "Work")))


@smoke_test_of("softmax")
def test_softmax_times_the_kernel_at_each_shape(bench, monkeypatch):
    layers, step = [], module("softmax").step
    monkeypatch.setattr("benchmarks.softmax.step", lambda layer, x: (layers.append(layer), step(layer, x)))
    (table,) = bench("softmax", "--shape 16 3000 --shape 32 2000 --vectors 128 --repeats 1 --threads 1")
    assert column(table, "Width, vocabulary") == ["16, 3,000", "32, 2,000"]
    assert_positive(table, "MB for 128 / 1,024")
    assert_recorded(*(f"Full softmax, {shape} / a matrix product" for shape in ("16 × 3,000", "32 × 2,000")))
    assert all(map(has_kernels, layers))


@smoke_test_of("decoding")
@pytest.mark.matrix
def test_decoding_fills_the_same_tokens_as_hugging_face(bench):
    (table,) = bench(
        "decoding", "--layers 1 --dim 32 --length 24 --gaps 3 --new-tokens 4 --repeats 1 --threads 1"
    )
    assert column(table, "Work") == ["Generate 4 tokens", "Fill 3 gaps in 24 tokens"]
    assert table[1]["Equal tokens"] == "3 of 3"
    assert_recorded(*(f"{work} / Hugging Face" for work in column(table, "Work")))


@smoke_test_of("overheads")
@pytest.mark.matrix
def test_overheads_time_the_same_xlnet_with_and_without_a_trainer(bench, corpus, fitted, monkeypatch):
    bare, step = [], module("xlnet").take_step
    monkeypatch.setattr(
        "benchmarks.overheads.take_step", lambda *given: (bare.append(given[1:]), step(*given))
    )
    (table,) = bench("overheads", "--repeats 1 --threads 2 --xlnet-steps 1 --corpus", corpus)
    assert column(table, "Against") == ["1 thread", "lines of 10,000", "the bare kernel", "the bare step"]
    assert_recorded(*(f"{row['Work']} / {row['Against']}" for row in table))
    for model, optimizer in (bare[-1], (fitted[-1].lightning_module, fitted[-1].optimizers[0])):
        permutation = model.permutation
        assert (permutation.k, permutation.left_to_right, permutation.every_token) == (6, 0, 0)
        assert (type(optimizer), model.lr) == (torch.optim.AdamW, 2e-3)
        assert has_kernels(model)


@smoke_test_of("vocabulary")
@pytest.mark.matrix
def test_vocabulary_times_each_model_with_each_layer(bench, fitted):
    (table,) = bench("vocabulary", "--largest 1000 --draws 8500 --steps 1 --threads 1")
    assert len({(row["Model"], row["Layer"]) for row in table}) == len(fitted) == 17
    assert_positive(table, "1,000")
    assert Path("runs/vocabulary.svg").read_text().count('<g id="axes_') == 5
    trees = [getattr(trainer.lightning_module.approximation, "tree", None) for trainer in fitted]
    assert set(trees) == {None, "huffman"}
    assert (type(fitted[-1].optimizers[0]), fitted[-1].lightning_module.lr) == (torch.optim.AdamW, 2e-3)


@pytest.mark.matrix
def test_xlnet_is_timed_with_its_kernels():
    assert has_kernels(module("xlnet").built_xlnet(layers=1, dim=64, size=50, dropout=0.1))


@smoke_test_of("xlnet")
@pytest.mark.matrix
def test_xlnet_reaches_the_same_loss_as_hugging_face(bench):
    (table,) = bench(
        "xlnet", "--shape 2 64 24 2 100 --steps 1 --threads 1 --dropout 0 --peers compact identity"
    )
    assert column(table, "System") == ["firth", "compact", "identity"]
    assert_positive(table, "Tokens/s", "Loss")
    ours, *theirs = map(float, column(table, "Loss"))
    assert theirs == pytest.approx([ours, ours], abs=0.005)
    assert_recorded("XLNet step, 2 × 64 / Hugging Face")


@smoke_test_of("command")
@pytest.mark.matrix
def test_command_goes_from_text_to_vectors(bench, corpus, monkeypatch):
    run_firth_in_this_process("command", monkeypatch)
    (table,) = bench("command", "--seeds 1 --epochs 1 --threads 1 --corpus", corpus)
    assert_positive(table, "Seconds")
    assert_recorded("Skip-gram, the whole job / gensim", "CBOW, the whole job / gensim")


@smoke_test_of("classifier")
@pytest.mark.matrix
def test_classifier_is_compared_with_each_peer(bench, monkeypatch):
    run_firth_in_this_process("classifier", monkeypatch)
    Path("topics").mkdir()
    for split in ("train", "test"):
        write_labelled(Path("topics", f"{split}.csv"))
    (table,) = bench("classifier", ". --sets topics --seeds 1 --threads 1")
    assert len(table) == (5 if shutil.which("fasttext") else 3)
    assert {row["Accuracy %"] for row in table if "fastText" not in row["System"]} == {"100.0"}
    assert_positive(table, "Accuracy %")


@smoke_test_of("serving")
@pytest.mark.matrix
def test_serving_measures_a_first_prediction_and_two_tables(bench):
    first, tables = bench("serving", "--repeats 1 --rows 50 --data", write_labelled(Path("t.csv")))
    assert (len(first), column(tables, "Rows of `firth predict --out`")) == (3, ["5", "50"])
    assert_positive([*first, *tables], "Peak MB")


@smoke_test_of("text_vectors")
@pytest.mark.matrix
def test_text_vectors_are_scored_with_each_pooling(bench, clusters, monkeypatch):
    run_firth_in_this_process("text_vectors", monkeypatch)
    rows = [f"{a}1 {a}2,{b}3 {b}4,{int(a == b)}\n" for a in TOPICS for b in TOPICS]
    Path("pairs.csv").write_text("sentence1,sentence2,score\n" + "".join(rows))
    (table,) = bench("text_vectors", "pairs.csv --threads 1 --corpus", clusters)
    assert_positive(table, "Mean", "SIF")


@smoke_test_of("run")
@pytest.mark.matrix
def test_run_subtracts_the_imports_from_the_command(bench, corpus, monkeypatch):
    """On so small a corpus, noise could make the imports take longer than the command, so the times are fixed."""
    run_firth_in_this_process("run", monkeypatch)
    times = iter([5.0, 2.0])
    monkeypatch.setattr("benchmarks.run.seconds", lambda work: (work(), next(times))[1])
    (table,) = bench("run", "--repeats 1 --epochs 1 --threads 1 --corpus", corpus)
    assert (column(table, "The command, s"), column(table, "Imports, s")) == (["5.0"], ["2.0"])
    assert_positive(table, "The command less its imports, to the training")
    assert_recorded("A run, less its imports / its training steps")


@smoke_test_of("preparation")
@pytest.mark.matrix
def test_preparation_gives_each_row(bench, corpus):
    write_tokenizer()
    options = "--repeats 1 --copies 2 --tokens 20000000 --tokenizer tokenizer.json --corpus"
    (table,) = bench("preparation", options, corpus)
    assert column(table, "Against") == ["gensim", "datatrove", *["One copy"] * 2, *["20,000 tokens"] * 2]
    assert_positive(table if Path("/proc/self/smaps_rollup").exists() else table[:3], "Ratio")
    assert len(json.loads(common.RESULTS.read_text())) == 2


@smoke_test_of("replicas")
@pytest.mark.matrix
def test_replicas_report_their_merges(bench, corpus, monkeypatch):
    run_firth_in_this_process("replicas", monkeypatch)
    setups = ["1 thread", "2 threads", "2 deterministic threads"]
    (table,) = bench("replicas", "--seeds 1 --epochs 1 --corpus", corpus, "--setups", *setups)
    assert column(table, "Setup") == setups
    assert [speed.partition(" of ")[2] for speed in column(table, "Speed")] == ["", *setups[:2]]
    assert_positive(table, "k words/s")
    assert_positive(table[2:], "Merges in a step", "MB in a merge")


@smoke_test_of("subwords")
@pytest.mark.matrix
@pytest.mark.usefixtures("fasttext")
def test_subwords_compare_firth_with_fasttext(bench, corpus):
    (table,) = bench("subwords", "--seeds 1 --epochs 1 --threads 1 --corpus", corpus)
    assert column(table, "System") == ["Firth", "fastText"]
    assert_positive(table, "k words/s", "MB")
    assert_recorded("Skip-gram with subwords / fastText")


def test_subwords_say_when_fasttext_is_missing(bench, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert bench("subwords") == []
    assert "fasttext is not installed" in bench.output


@smoke_test_of("speedrun")
@pytest.mark.matrix
@pytest.mark.parametrize(("option", "recipes"), [("--steps", "RECIPES"), ("--changes", "CHANGES")])
def test_speedrun_trains_every_recipe(bench, corpus, monkeypatch, option, recipes):
    run_firth_in_this_process("speedrun", monkeypatch)
    in_turn = nullcontext(SimpleNamespace(map=map))  # commands in this process need its main thread
    monkeypatch.setattr("benchmarks.speedrun.ThreadPoolExecutor", lambda workers: in_turn)
    (table,) = bench("speedrun", f"--seeds 1 {option} 2 --corpus", corpus)
    assert column(table, "") == list(getattr(module("speedrun"), recipes))
    assert_positive(table, "Gap NLL", "Whole text", "Bits a character", "Time, against the paper's method")


@smoke_test_of("finetuning")
@pytest.mark.matrix
def test_finetuning_compares_each_task_with_a_plain_loop(bench):
    for name in ("sst2", "stsb", "ud-ewt"):
        Path(name).mkdir()
    random = np.random.default_rng(0)
    for split in ("train", "dev", "test"):
        write_labelled(Path("sst2", f"{split}.csv"), rows=40)
        rows = [f"the {a},what is {b},{5 * random.random():.2f}\n" for a, b in random.choice(TOPICS, (40, 2))]
        Path("stsb", f"{split}.csv").write_text("".join(rows))
        sentences = [
            f"1\tthe\tthe\tDET\t_\t_\t2\tdet\t_\t_\n2\t{noun}{n}\t{noun}\tNOUN\t_\t_\t0\troot\t_\t_\n\n"
            for n, noun in enumerate(random.choice(TOPICS, 40))
        ]
        Path("ud-ewt", f"{split}.conllu.xz").write_bytes(lzma.compress("".join(sentences).encode()))
    (table,) = bench("finetuning", ". --epochs 1 --threads 1 --model", saved("bert"))
    assert column(table, "Task") == ["SST-2", "STS-B", "UD"]
    assert_recorded(*(f"Fine-tuning on {task} / Hugging Face" for task in column(table, "Task")))


@smoke_test_of("summary")
def test_summary_shows_what_was_recorded(bench):
    with pytest.raises(SystemExit):
        bench("summary")
    common.record("Training", "gensim", 5, [3, 4, 6], limit=0.25)
    common.record("Threads", "1 thread", 1.8, [1.9])
    (table,) = bench("summary")
    assert [list(row.values()) for row in table] == [
        ["Training", "gensim", "4.00x (3.00 to 6.00)", "5x, missed", "25%"],
        ["Threads", "1 thread", "1.90x", "1.8x", ""],
    ]
    assert ">Training<" in Path("runs/benchmarks.svg").read_text()


OWN_EXPERIMENT = """# @package _global_
defaults:
  - override /data: text
  - _self_
hydra:
  sweeper:
    params:
      model.lr: 0.02,0.04
      seed: 0,1
rank_by: val/novel_nll
model:
  similarity: []
  analogies: []
trainer:
  max_steps: 1
"""


@pytest.fixture(scope="module")
def own_sweep(clusters, tmp_path_factory):
    """A user's project, with the experiment `rates` in mine/ and its finished sweep in runs/rates."""
    project = tmp_path_factory.mktemp("project")
    (project / "mine/experiment").mkdir(parents=True)
    (project / "mine/experiment/rates.yaml").write_text(OWN_EXPERIMENT)
    settings = ["experiment=rates", f"data.path={clusters}", f"run_dir={project}/runs/rates"]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project)
        patch.setattr(
            "firth.cli.resume.run_jobs",
            lambda sweep, *_: [firth_command("resume", job.folder.path).ok() for job in sweep.jobs],
        )
        firth_command("train", "-m", *settings, "--config-dir=mine").ok()
    return project


@pytest.fixture
def project(own_sweep):
    """Copy that project into the test's own folder."""
    shutil.copytree(own_sweep, ".", dirs_exist_ok=True)


@smoke_test_of("experiments")
@pytest.mark.usefixtures("project")
@pytest.mark.parametrize(
    "arguments", ["runs/rates", "rates --config-dir mine runs/rates", "rates --config-dir mine"]
)
def test_own_experiment_gets_a_generic_table_and_chart(bench, arguments):
    (table,) = bench("experiments", arguments)
    assert column(table, "") == ["model.lr=0.02", "model.lr=0.04"]
    assert list(table[0]) == ["", "val/novel_nll", "val/nll", "train_seconds"]
    nlls = [result_of(Path("runs/rates", job))["val/nll"] for job in "23"]
    assert table[1]["val/nll"] == f"{np.mean(nlls):.3f} ± {np.std(nlls, ddof=1):.3f}"
    chart = Path("runs/rates/chart.svg").read_text()
    assert chart.count('<g id="axes_') == 3
    assert ">model.lr=0.04<" in chart


@pytest.mark.usefixtures("project")
def test_own_experiment_can_be_in_conf(bench, monkeypatch):
    monkeypatch.setattr("benchmarks.experiments.conf_folder", lambda: Path("mine"))
    (table,) = bench("experiments", "rates --metrics val/nll --chart one.svg")
    assert list(table[0]) == ["", "val/nll"]
    assert Path("one.svg").read_text().count('<g id="axes_') == 1


@pytest.mark.usefixtures("project")
def test_special_layout_is_used_only_if_it_tells_the_rows_apart(bench):
    (table,) = bench("experiments", "trees runs/rates")
    assert column(table, "") == ["model.lr=0.02", "model.lr=0.04"]
    (table,) = bench("experiments", "trees_quick runs/rates/0")
    assert list(table[0])[:3] == ["", "NLL", "WS-353"]


@pytest.mark.usefixtures("project")
def test_generic_table_warns_of_a_column_that_is_not_comparable(bench):
    bench("experiments", "runs/rates --metrics val/nll")
    assert "not comparable" not in bench.output
    job = Path("runs/rates/3")
    (job / "result.json").write_text(json.dumps(result_of(job) | {"val/unigram_nll": 9.0}))
    bench("experiments", "runs/rates --metrics val/nll")
    assert "their val/nll is not comparable" in bench.output


@pytest.mark.usefixtures("project")
def test_unfinished_jobs_leave_empty_cells(bench, capsys):
    for job in "123":
        Path("runs/rates", job, "result.json").unlink()
    (table,) = bench("experiments", "runs/rates --metrics val/nll")
    assert column(table, "val/nll") == [f"{result_of(Path('runs/rates/0'))['val/nll']:.3f}", ""]
    Path("runs/rates/0/result.json").unlink()
    with pytest.raises(SystemExit):
        bench("experiments", "runs/rates")
    assert "firth resume runs/rates" in capsys.readouterr().err


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("rates runs/rates", "add --config-dir"),
        ("runs/missing", "neither a folder nor an experiment"),
        ("rates --config-dir missing", "missing does not exist"),
        ("trees", "Run: firth train -m experiment=trees run_dir=runs/trees"),
        ("runs/rates --metrics val/loss", "No run measured val/loss"),
        ("mine", "mine"),
    ],
)
def test_experiments_explain_a_mistake(bench, capsys, arguments, message):
    with pytest.raises(SystemExit, match="2"):
        bench("experiments", arguments)
    assert message in capsys.readouterr().err.partition("error: ")[2]


@smoke_test_of("rotary")
@pytest.mark.matrix
def test_rotary_gives_each_row(bench, corpus):
    options = "--threads 1 --seeds 1 --steps 2 --length 64 --repeats 1 --new-tokens 3 --shape 1 16 8 2 50"
    (table,) = bench("rotary", options, "--corpus", corpus, "--model", saved("llama"))
    assert column(table, "Against") == [
        "Transformer-XL",
        "rows of 8",
        "Hugging Face",
        "A causal step",
        "Hugging Face",
    ]
    assert_positive(table, "Measured", "Ratio")
    assert len(json.loads(common.RESULTS.read_text())) == 4
