"""The command `firth prepare`, which tokenises the corpus that `firth train` would use."""

from firth import api
from firth.corpus.splits import SPLITS
from firth.corpus.store import TokenStore
from firth.runs.planning import command_for, plan

_HELP = """usage: firth prepare [GROUP=OPTION ...] [KEY=VALUE ...] [--trust-code]

Tokenise the corpus that `firth train` would use with the same arguments, and print its size. For example:

    firth prepare model=causal data=text data.path=shards/ tokenizer=pretrained tokenizer.name=gpt2

data.workers sets the number of cores. With hardware=slurm, hardware.nodes jobs of an array share the work.
If the command is stopped, run it again to continue. `firth train --help` lists the settings."""


def prepare(arguments: list[str]) -> None:
    trust_code, arguments = api.TRUST in arguments, [item for item in arguments if item != api.TRUST]
    if {"-h", "--help"} & set(arguments):
        print(_HELP)
        return
    jobs, _ = plan(arguments, trust_code, command_for(arguments))
    from firth.runs import preparing  # imports torch

    done = []  # the jobs of a sweep often share a corpus
    for job in jobs:
        if (key := [job.config.get(name) for name in ("data", "tokenizer", "init_from")]) not in done:
            done.append(key)
            corpus = preparing.prepare(job.config, job.trust_code)
            store = corpus.store
            print(f"{corpus.source.name}: {corpus.tokenizer.size:,} ids in the vocabulary")
            _print_size(store, "  ")
            for (name, share), part in zip(store.shares.items(), store.parts, strict=False):
                print(f"  {name}, {100 * share:.3g}% of training")
                _print_size(part, "    ")


def _print_size(store: TokenStore, indent: str) -> None:
    for split in SPLITS:
        if len(stream := getattr(store, split)):
            print(f"{indent}{split:5} {len(stream):>15,} tokens {stream.documents:>13,} document(s)")
