"""The runs in `stored/459d959/`, and the questions put to their models. It uses only names that the release has."""

import json

from tests.release.recipes import COMMON, TEXTS, TRANSFORMER, WORD2VEC

STEPS = "trainer.max_steps=14"
FINE_TUNING = f"loader.batch_size=4 {COMMON} {STEPS}"
ON_WORDS, ON_BERT = f"init_from=finished/skipgram {FINE_TUNING}", f"init_from=bert {FINE_TUNING}"
XLNET = f"model=xlnet {TRANSFORMER} model.layers=1 tokenizer.vocab_size=300 {STEPS}"

# A run of each kind of model and of each engine.
RUNS = {
    "skipgram": f"{WORD2VEC} trainer.max_epochs=3",
    "subwords": f"model=cbow {WORD2VEC} model.engine=autograd model.subwords=true model.buckets=200 {STEPS}",
    "more_words": f"{WORD2VEC.replace('corpus.txt', 'items.txt')} init_from=finished/skipgram {STEPS}",
    "xlnet": XLNET,
    "masked": "model=masked init_from=bert data=text data.path=corpus.txt loader.seq_len=12 "
    f"loader.batch_size=4 loader.val_tokens=64 {COMMON} {STEPS}",
    "classifier": f"model=classifier data.path=labelled.csv {ON_BERT}",
    "regression": f"model=classifier data.path=codes.csv {ON_WORDS}",
    "multilabel": f"model=classifier data.path=sets.csv {ON_WORDS}",
    "tagger": f"model=tagger data.path=header.tsv {ON_WORDS}",
    "qa": f"model=qa data.path=starts.csv model.max_len=32 {ON_BERT}",
}
# Runs on files that later releases read differently. So are several of those above.
MISREAD_RUNS = {
    "pages": XLNET.replace("corpus.txt", "pages.jsonl"),
    "items": f"{WORD2VEC.replace('corpus.txt', 'items.txt')} tokenizer.min_count=1 {STEPS}",
    "chinese": f"{WORD2VEC.replace('corpus.txt', '[chinese.txt,verse.txt]')} {STEPS}",
    "missing": f"model=classifier data.path=missing.csv {ON_WORDS}",
    "names": f"model=classifier data.path=names.parquet {ON_WORDS}",
    "numbered": f"model=tagger data.path=numbered.tsv {ON_WORDS}",
}
SWEEP = f"-m {MISREAD_RUNS['items']} seed=1,0,2"  # its second job is the run "items"

FILES = {
    "items.txt": "".join(f"fruit{n % 10} item{n} tool{n % 7} river{n % 3}\n" for n in range(150)),
    "pages.jsonl": "".join(
        json.dumps({"text": f"Title {n}\n\n    fruit{n % 10}\ttool{n % 7}\n"}) + "\n" for n in range(150)
    ),
    "chinese.txt": "我们明天去北京，他们今天在上海。\n火车已经到了，大家都很高兴。\n" * 60,
    "verse.txt": "Text;silence\n" + "slow rain;the evening\nlong road;the river\n" * 30,
    "codes.csv": "text,label\n"
    + "".join(f"fruit{n % 6} tool{n % 9},{n % 6 * 50 + 200.1}\n" for n in range(54)),
    "sets.csv": "text,labels\n"
    + "".join(f"fruit{n},\"{{'a', 'b'}}\"\ntool{n},\"('b', 'c')\"\nriver{n},{{'c'}}\n" for n in range(10)),
    "missing.csv": "text,label\n" + "".join(f"fruit{n},yes\ntool{n},no\nriver{n},NaN\n" for n in range(10)),
    "header.tsv": "word\ttag\n" + "".join(f"fruit{n}\tB-X\ntool{n}\tO\n\n" for n in range(10)),
    "numbered.tsv": "".join(f"1\tfruit{n}\tB-X\n2\ttool{n}\tO\n\n" for n in range(10)),
    "starts.csv": "context,question,answer,answer_start\n"
    + "".join(f"tool of {n} is the tool,what,tool,17\n" for n in range(10)),
}


def answers(name, model):
    """As plain values."""
    if name in ("skipgram", "subwords", "more_words", "items", "chinese"):
        texts = [*TEXTS, "我们明天去北京", "我们明天"]
        return {"embed": model.embed(texts).tolist(), "words": len(model.words)}
    if name in ("xlnet", "masked", "pages"):
        texts = [*TEXTS, "fruit1\ntool2"]
        return {"score": [one.log_prob for one in model.score(texts)], "embed": model.embed(texts).tolist()}
    if name == "qa":
        return {"predict": [list(one[1:]) for one in model.predict([("what", "the tool of 3 is the river")])]}
    if name in ("tagger", "numbered"):
        return {"predict": [one.probabilities for one in model.predict(TEXTS)]}
    found = model.predict(TEXTS)
    return {"predict": [one.value if name == "regression" else one.probabilities for one in found]}
