"""Made-up examples of each task."""

import json
from pathlib import Path

import numpy as np

from tests.support import TOPICS

MODELS = {"tags": "tagger", "answers": "qa"}
TASKS = ["classes", "pairs", "multilabel", "regression", "tags", "answers"]


def example(task, random):
    words = random.choice(TOPICS, random.integers(1, 5)).tolist()
    text = " ".join(words)
    if task == "tags":
        return {
            "tokens": [f"{word}1" for word in words],
            "tags": ["B-X" if word == "river" else "O" for word in words],
        }
    if task == "answers":
        words = [word for word in words * 5 if word != "tool"]
        words.insert(random.integers(len(words) + 1), answer := "tool" * int(random.random() < 0.8))
        return {"question": "what", "context": " ".join(["of", *filter(None, words)]), "answers": [answer]}
    if task == "pairs":
        return {"text": text, "text2": (other := random.choice(TOPICS[:2])), "label": other}
    score = 5000 + 100 * words.count("river") / len(words) + random.random()
    return {
        "text": text,
        "label": {"classes": "river" in words, "multilabel": words[:], "regression": score}[task],
    }


def arguments_for(task, source, rows=300):
    random = np.random.default_rng(0)
    Path("t.jsonl").write_text("\n".join(json.dumps(example(task, random)) for _ in range(rows)))
    return [f"model={MODELS.get(task, 'classifier')}", "data.path=t.jsonl", f"init_from={source}"]
