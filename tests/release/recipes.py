"""The runs in `stored/`, and the questions put to their models. It uses only names that the release has."""

import inspect
import re

import firth
from firth.config.settings import parameters

COMMON = "hardware=cpu hardware.threads=1 trainer.log_every_n_steps=2"
TEXT = f"data=text data.path=corpus.txt data.val_fraction=0.1 {COMMON}"
WORD2VEC = (
    f"{TEXT} model.dim=8 model.subsample=0 model.similarity=[] model.analogies=[] loader.batch_size=600"
)
TRANSFORMER = f"{TEXT} model.dim=8 model.heads=2 loader.seq_len=12 loader.batch_size=4 loader.val_tokens=128"
CLASSIFIER = f"model=classifier data=labelled data.path=labelled.csv loader.batch_size=8 {COMMON}"

RUNS = {
    "skipgram": f"{WORD2VEC} trainer.max_epochs=3",
    "cbow": f"model=cbow {WORD2VEC} model.engine=autograd approximation=hierarchical_softmax trainer.max_steps=14",
    "xlnet": f"model=xlnet {TRANSFORMER} tokenizer.vocab_size=300 model.mem_len=6 model.dropout=0.1 "
    "model.micro_batch_size=3 trainer.max_steps=14",
    "prefix": f"--config-dir extending/conf model=prefix approximation=classes approximation.classes=7 "
    f"tokenizer=word {TRANSFORMER} model.layers=1 trainer.max_steps=14",
    "classifier": f"{CLASSIFIER} init_from=finished/xlnet trainer.max_steps=14",
    "probe": f"{CLASSIFIER} init_from=finished/skipgram trainer.max_steps=14",
}
STOPPED_AT = 7
SWEEP = f"-m {WORD2VEC} trainer.max_epochs=3 seed=1,0,2"  # its second job is the run "skipgram"

# Files that the release read by its first rules for text, and the runs on them.
MISREAD = {
    "prose.txt": "Review, please\n" + "Yes, I shall read it\nNo, it is short\nWell, send both\n" * 30,
    "hyphens.txt": "the co\xadoperation of both har\xadbours\n" * 100,
    "lists.CSV": "id,text\n" + "1,\"['we', 'flew', 'to', 'New York']\"\nid,text\n" * 60,
    "labels.csv": "text,label\n" + "fruit1,1\nfruit2,1.0\nmetal1,No\nmetal2,no\ntext,label\n" * 8,
}
MISREAD_RUNS = {
    "words": WORD2VEC.replace("corpus.txt", "[prose.txt,hyphens.txt,lists.CSV]") + " trainer.max_steps=14",
    "labels": RUNS["probe"].replace("labelled.csv", "labels.csv"),
}

TEXTS = ["fruit1 fruit2 fruit3", "metal4 river2 " * 12 + "tool1"]


def answers(name, model):
    """As plain values."""
    if name in ("skipgram", "cbow"):
        return {
            "similar": [list(near) for near in model.similar("fruit1", 3)],
            "embed": model.embed(TEXTS).tolist(),
            "nll": model.evaluate_text("corpus.txt", 500)["nll"],
        }
    if name in ("classifier", "probe"):
        return {"predict": [list(one.probabilities.values()) for one in model.predict(TEXTS)]}
    found = {
        "score": [score.log_prob for score in model.score(TEXTS)],
        "generate": [[one.text, one.log_prob] for one in model.generate(TEXTS, 20, seed=1, past_end=True)],
        "embed": model.embed(TEXTS).tolist(),
        "nll": model.evaluate_text("corpus.txt", 500)["nll"],
    }
    if name == "xlnet":
        found["fill"] = [[one.text, one.log_prob] for one in model.fill("tool1 [BLANK:2] tool3", 2)]
    return found


PACKAGES = ("", ".approximation", ".corpus", ".finetune", ".runs", ".tracking", ".transformer", ".word2vec")


def arguments_of(function):
    """The names that it takes by position, in their order, and all those that it takes by keyword."""
    inherited = parameters(function) if inspect.isclass(function) else []
    own = [] if function is firth.FirthError else inspect.signature(function).parameters.values()
    named = [p.name for p in own if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return [p.name for p in own if p.kind is p.POSITIONAL_OR_KEYWORD], sorted({*named, *inherited})


def upgraded(program):
    """The text of a released program, after the renamings that CHANGELOG.md asks for."""
    names = {"pose": "make_task", "pose_gaps": "make_gap_task", "pose_held_out": "make_held_out_task"}
    names["rank_BT"] = "order_BT"
    return re.sub(r"\w+", lambda found: names.get(found[0], found[0]), program)
