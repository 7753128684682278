"""Compare fine-tuning with Firth's defaults against a plain loop over Hugging Face's own classes.

The loop uses the same data, batch size, epochs, learning rate for each layer, schedule, weight decay and
clipping. It uses fused AdamW, and pads each batch to its longest row. Both systems validate after each epoch, and
keep the weights with the lowest loss. Each time runs from loading the model to the test score. Firth's time also
includes its checkpoints and its report.

DATA must hold the folders sst2/, stsb/ and ud-ewt/. The first two hold train.csv, dev.csv and test.csv, and the
files of STS-B have no header. The third holds dev.conllu.xz, which is used for training, and test.conllu.xz.
"""

import copy
import math
import re
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
import yaml

import firth
from benchmarks.common import parser_for, print_header, print_row, processor, record
from firth.config.instantiation import instantiate
from firth.evaluation.words import spearman
from firth.finetune import Example
from firth.io.formats import read_json

# Each data set has Firth's overrides, Firth's name for the task, and the metric to report.
TASKS = {
    "SST-2": ("model=classifier data.path={0}/sst2", "classes", "accuracy"),
    "STS-B": (
        "model=classifier data.path={0}/stsb data.column=1 data.pair_column=2 data.label_column=3",
        "regression",
        "spearman",
    ),
    "UD": (
        "model=tagger data.path={0}/ud-ewt/dev.conllu.xz data.test_path={0}/ud-ewt/test.conllu.xz",
        "tags",
        "accuracy",
    ),
}


class PlainLoop:
    """A fine-tuning loop in plain PyTorch, which takes its settings from the config of a Firth run."""

    def __init__(self, name: str, task: str, labels: list[str], config: dict[str, Any]) -> None:
        self.task, self.numbers, self.config = task, {label: n for n, label in enumerate(labels)}, config
        ending = "ForTokenClassification" if task == "tags" else "ForSequenceClassification"
        self.model = getattr(transformers, f"AutoModel{ending}").from_pretrained(
            name, num_labels=len(labels) or 1
        )
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    def batches(self, rows: list[Example]) -> Iterator[dict[str, Any]]:
        """Yield padded batches with their labels. In tagging, only the first token of a word has a label."""
        size, by_word = self.config["loader"]["batch_size"], self.task == "tags"
        for part in (rows[first : first + size] for first in range(0, len(rows), size)):
            texts = [list(row.texts) if by_word or len(row.texts) > 1 else row.texts[0] for row in part]
            batch = self.tokenizer(texts, padding=True, is_split_into_words=by_word, return_tensors="pt")
            labels = torch.full_like(batch.input_ids, -100)
            for at, row in enumerate(part if by_word else ()):
                words = batch.word_ids(at)
                for word, tag in enumerate(row.label):
                    if word in words:
                        labels[at, words.index(word)] = self.numbers[tag]
            own = (
                labels if by_word else torch.tensor([self.numbers.get(row.label, row.label) for row in part])
            )
            yield {**batch, "labels": own}

    def optimizer(self) -> torch.optim.Optimizer:
        """Return AdamW with learning rates that decay from the top layer down to the embeddings."""
        settings, layers, groups = self.config["model"], self.model.config.num_hidden_layers, []
        for name, parameter in self.model.named_parameters():
            layer = re.search(r"layer\.(\d+)\.", name)
            depth = layers - int(layer[1]) if layer else layers + 1 if "embeddings" in name else 0
            decay = settings["weight_decay"] * (parameter.ndim > 1)
            rate = settings["lr"] * settings["layer_decay"] ** depth
            groups.append({"params": [parameter], "lr": rate, "weight_decay": decay})
        return torch.optim.AdamW(groups, eps=1e-6, fused=True)

    def fit(self, train: list[Example], val: list[Example], steps: int, seed: int) -> None:
        """Train for whole epochs until `steps` is reached, and restore the weights that validated best."""
        optimizer, settings, random = self.optimizer(), self.config["model"], np.random.default_rng(seed)
        schedule = transformers.get_linear_schedule_with_warmup(
            optimizer, int(settings["warmup"] * steps), steps
        )
        best, kept = math.inf, None
        while schedule.last_epoch < steps:
            self.model.train()
            for batch in self.batches([train[row] for row in random.permutation(len(train))]):
                self.model(**batch).loss.backward()
                torch.nn.utils.clip_grad_norm_(self.model.parameters(), settings["clip"])
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
            if (loss := self.loss_and_score(val)[0]) < best:
                best, kept = loss, copy.deepcopy(self.model.state_dict())
        self.model.load_state_dict(kept)

    @torch.inference_mode()
    def loss_and_score(self, rows: list[Example]) -> tuple[float, float]:
        """Return the mean loss, and the accuracy or, for regression, the Spearman correlation."""
        self.model.eval()
        total, guesses, truths = 0.0, [], []
        for batch in self.batches(sorted(rows, key=lambda row: sum(map(len, row.texts)))):
            output, counted = self.model(**batch), batch["labels"] != -100
            total += float(output.loss) * int(counted.sum())
            guesses += (output.logits.argmax(-1) if self.numbers else output.logits[:, 0])[counted].tolist()
            truths += batch["labels"][counted].tolist()
        ours, theirs = np.array(guesses), np.array(truths)
        score = float((ours == theirs).mean()) if self.numbers else spearman(ours, theirs) or 0
        return total / len(theirs), score


def main(arguments: list[str] | None = None) -> None:
    parser = parser_for(__doc__, corpus=False, seed=0, threads=2)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument(
        "--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a name on the Hub, or a folder"
    )
    parser.add_argument("--epochs", type=int, help="by default as many as Firth chooses")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    options = parser.parse_args(arguments)
    torch.set_num_threads(options.threads)
    transformers.utils.logging.set_verbosity_error()
    source = options.model if Path(options.model).is_dir() else f"hf://{options.model}"
    firth.load(source)  # this keeps the download and the imports out of both times

    print(
        f"{processor()}, {options.threads} threads, {options.model}. Pairs of figures are Firth / the loop.\n"
    )
    print_header("Task", "Score", "On the test set, %", "Seconds", "Speed-up")
    for name in options.tasks:
        settings, task, score = TASKS[name]
        with tempfile.TemporaryDirectory() as scratch:
            run, started = Path(scratch, "run"), time.perf_counter()
            overrides = [own.format(options.data) for own in settings.split()]
            if options.epochs:
                overrides.append(f"trainer.max_epochs={options.epochs}")
            common = {"init_from": source, "seed": options.seed, "threads": options.threads}
            labels = firth.train(None, *overrides, run_dir=run, **common).labels
            ours, result = time.perf_counter() - started, read_json(run / "result.json")
            config = yaml.safe_load((run / "config.yaml").read_bytes())
        (files := instantiate("data", config["data"])).use_task(task)
        store, started = files.store, time.perf_counter()
        torch.manual_seed(options.seed)
        loop = PlainLoop(options.model, task, labels, config)
        loop.fit(store.train, store.val, result["steps"], options.seed)
        plain, theirs = loop.loss_and_score(store.test)[1], time.perf_counter() - started
        ratio = record(f"Fine-tuning on {name}", "Hugging Face", 1, [theirs / ours])
        scores = f"{100 * result[f'test/{score}']:.1f} / {100 * plain:.1f}"
        print_row(name, score, scores, f"{ours:.0f} / {theirs:.0f}", ratio)


if __name__ == "__main__":
    main()
