"""A caller's mistake, or a request past a limit, gets Firth's own error at once."""

import pytest

import firth
from firth.corpus import Corpus, TextFiles, WordTokenizer
from firth.transformer import TransformerData, XLNet
from firth.word2vec import SkipGram, Word2VecData
from tests.support import firth_command

CALLS = [
    "Corpus(['a b', 'c d'], WordTokenizer())",
    "Corpus(TextFiles(clusters), WordTokenizer)",
    "Corpus(TextFiles(clusters), 'word')",
    "TextFiles([['a', 'b']])",
    "Word2VecData(clusters)",
    "TransformerData(TextFiles(clusters))",
    "SkipGram('softmax')",
    "XLNet(approximation='softmax')",
    "XLNet(backbone='transformer_xl')",
    "firth.LanguageModel(XLNet())",
    "firth.LanguageModel(str(xlnet_run))",
    "firth.save({}, 'out')",
    "firth.save('out', SkipGram())",
    "firth.load(None)",
    "firth.load(vectors_run).similar(3.5)",
    "firth.load(vectors_run).embed(None)",
    "firth.load(xlnet_run).score(7)",
    "firth.load(xlnet_run).embed([['a', 'b']])",
]
NAMES = [firth, Corpus, TextFiles, WordTokenizer, TransformerData, XLNet, SkipGram, Word2VecData]


@pytest.mark.parametrize("call", CALLS)
def test_wrong_kind_of_argument(call, clusters, vectors_run, xlnet_run):
    names = {thing.__name__: thing for thing in NAMES} | locals()
    with pytest.raises(firth.FirthError):
        eval(call, names)


@pytest.mark.parametrize(
    "request_",
    [
        "generate a -n",
        "fill [BLANK] --method sample -n",
        "fill [BLANK] --beam",
        "fill [BLANK] -n",
        "score --order random --samples",
    ],
)
def test_too_many_results(xlnet_run, request_):
    name, *options = request_.split()
    assert "to 100,000" in firth_command(name, xlnet_run, *options, 100_000_000).refusal()


@pytest.mark.parametrize("key", ["model.layers", "model.inner_dim", "loader.batch_size", "loader.seq_len"])
def test_too_large_a_model_or_batch(key):
    assert key in firth_command("train", "model=xlnet", f"{key}=100000000").refusal()
