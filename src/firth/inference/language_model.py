"""A trained Transformer: scoring, filling, generating and embedding.

Every text is read as a document, so the end-of-document token comes before it and gives its first token a context.
A published BERT has its own two tokens around the text instead.
"""

import logging
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from firth.core import checks, random
from firth.core.errors import FirthError
from firth.inference.decoding.gaps import Filling, GappedText, longest_word
from firth.inference.decoding.predictors import NextToken, Predictor, Question, Unmasking
from firth.inference.decoding.rules import Rules
from firth.inference.decoding.search import Sampler
from firth.inference.decoding.windows import predictor_for, vectors_in_windows
from firth.inference.exporting import folder_to_export
from firth.inference.held_out import score_text
from firth.inference.texts import ORDERS, POOLINGS, as_texts, check_texts
from firth.interop.huggingface.language_models import export_language_model
from firth.interop.huggingface.sentence_transformers import SentenceEncoder
from firth.training.callbacks.kernels import use_kernels
from firth.transformer import Transformer

log = logging.getLogger(__name__)
T = TypeVar("T")

_TOKENS_AT_ONCE, _MOST_RESULTS, _WIDEST_BEAM = 2048, 100_000, 10_000


class Score(NamedTuple):
    log_prob: float
    ids: list[int]  # all that the model was fed
    token_log_probs: list[float | None]  # None where nothing was predicted
    tokens: list[str]
    pseudo: bool  # each token was predicted from all the others, so this is not a probability of the text


class Generation(NamedTuple):
    prompt: str
    text: str  # what follows it
    log_prob: float
    ids: list[int]


class LanguageModel:
    """`module` is the LightningModule, in evaluation mode, and `tokenizer` is the one that it trained with.

    A method that takes texts also takes a single one, and always returns a result for each.
    """

    def __init__(self, module: Transformer) -> None:
        self.module = checks.instance("The module", module, Transformer, "a trained XLNet").eval()
        if self.module.tokenizer is None:
            raise FirthError("This model has no tokenizer yet. Use it after trainer.fit(model, data).")
        self.vocabulary = self.module.vocabulary
        self.tokenizer = self.vocabulary.tokenizer
        self._warned: set[str] = set()
        self._rules_on: dict[torch.device, Rules] = {}

    def to(self, device: str) -> "LanguageModel":
        move(self.module, device)
        return self

    @torch.inference_mode()
    def score(
        self,
        texts: str | Iterable[str],
        order: str = "left_to_right",
        *,
        samples: int = 1,
        seed: int = 0,
        end: bool = False,
    ) -> list[Score]:
        """Log-probabilities by the chain rule. With `end`, the end of the document is predicted too.

        For the order "random", they are means over so many `samples` of an order.
        """
        checks.choice("order", order, ORDERS)
        self._check_predicts()
        predictor, score = self._predictor, self._predictor.score
        if checks.integer("samples", samples, high=_MOST_RESULTS) > 1 and order != "random":
            raise FirthError('Several samples need the order "random".')
        if order != "left_to_right" and not self.module.reads_queries:
            raise FirthError(
                f"Only XLNet and MPNet can score in the order {order}, and this model is {self._kind}."
            )
        if isinstance(predictor, Unmasking):
            score = predictor.pseudo_score
            self._warn(
                "A masked model gives a pseudo-likelihood: each token is predicted from all the others."
            )
        else:
            self._warn(self.module.untrained_for(order, 1))

        rows = [np.append(ids, [self.vocabulary.eod] * end).astype(np.int64) for ids in self._encode(texts)]
        totals = [np.zeros(len(ids)) for ids in rows]
        for sample in range(samples):
            questions = [Question(ids, self._order(ids, order, seed, sample)) for ids in rows]
            scores = self._in_batches(score, questions, [len(ids) for ids in rows])
            for total, question, log_probs in zip(totals, questions, scores, strict=True):
                total[question.order] += log_probs / samples
        return [self._as_score(ids.tolist(), each) for ids, each in zip(rows, totals, strict=True)]

    def _as_score(self, ids: list[int], log_prob_T: np.ndarray) -> Score:
        each = [None, *log_prob_T[len(self.vocabulary.start) :].tolist()]
        tokens = [self.vocabulary.spellings[token] for token in ids]
        if frame := self.vocabulary.frame:
            first, last = (self.tokenizer.decode([token]) for token in frame)
            ids, each, tokens = [frame[0], *ids, frame[1]], [*each, None], [first, *tokens, last]
        return Score(float(log_prob_T.sum()), ids, each, tokens, isinstance(self._predictor, Unmasking))

    @torch.inference_mode()
    def fill(
        self,
        text: str,
        top: int | None = None,
        *,
        tokens: int | str = 1,
        method: str = "beam",
        beam: int = 16,
        candidates: Sequence[Sequence[str]] | Sequence[str] | None = None,
        length_penalty: float = 0.0,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        seed: int | None = None,
    ) -> list[Filling]:
        """Fill all the gaps together, from left to right: the `top` best (by default 5), or so many samples.

        `candidates` is a list for each gap, and by default all their combinations are returned.
        The ranking is by log-probability, divided by the number of tokens to the power `length_penalty`.
        """
        self._check_predicts()
        predictor, sampler = self._predictor, Sampler(temperature, top_k, top_p)
        if isinstance(predictor, NextToken):
            raise FirthError(
                "A causal model cannot see the text after a gap. Use generate, or train model=xlnet."
            )
        checks.choice("method", method, ("greedy", "beam", "sample"))
        if method != "sample" and (sampler != Sampler() or seed is not None):
            raise FirthError('temperature, top_k, top_p and seed need the method "sample".')
        if method != "beam" and candidates is not None:
            raise FirthError("Candidates are ranked, not searched for. Leave the method out.")
        count, power = (
            checks.integer("top", 5 if top is None else top, high=_MOST_RESULTS),
            checks.number("length_penalty", length_penalty, below=10),
        )
        (text,) = self._texts([text])
        longest = self._longest_word if "[WORD]" in text else 1  # it takes a pass over the vocabulary
        gapped = GappedText(text, str(tokens), self._rules(), longest)
        missing, given = sum(map(min, gapped.lengths)), sum(map(len, gapped.given))
        self._note_unknown(gapped.given)
        self._warn(self.module.untrained_for("gaps", (missing - 1) / (missing + given)))

        if method == "sample":
            return gapped.sample(predictor, sampler, count, _seed(seed))
        if candidates is not None:
            lists: Any = [candidates] if all(isinstance(item, str) for item in candidates) else candidates
            found, count = gapped.rank(predictor, [self._texts(texts) for texts in lists]), top or 1 << 30
        else:
            width = 1 if method == "greedy" else max(checks.integer("beam", beam, high=_MOST_RESULTS), count)
            if width > _WIDEST_BEAM and sum(map(max, gapped.lengths)) > 1:
                raise FirthError(f"Over several tokens, top and beam can be at most {_WIDEST_BEAM:,}.")
            found = gapped.search(predictor, width)
        ranked = sorted(found, key=lambda filling: -filling.log_prob / sum(map(len, filling.ids)) ** power)
        if not ranked:
            raise FirthError(
                "The search found nothing that fits the gaps. Give them other lengths, or widen the beam."
            )
        return ranked[:count]

    def generate(
        self, prompts: str | Iterable[str], max_tokens: int = 64, *, samples: int = 1, **settings: Any
    ) -> list[Generation]:
        """So many `samples` for each prompt in turn. The `settings` are those of `stream`."""
        settings["seed"] = _seed(settings.get("seed"))
        checks.integer("samples", samples, high=_MOST_RESULTS)
        rows = [(prompt, n) for prompt in self._texts(prompts) for n in range(samples)]

        def write(batch: list[tuple[str, int]]) -> list[Generation]:
            chosen: list[list[tuple[int, float]]] = [[] for _ in batch]
            for row, token, log_prob in self._write(batch, max_tokens, **settings):
                chosen[row].append((token, log_prob))
            return [
                Generation(prompt, self._text(prompt, ids), sum(log_prob for _, log_prob in steps), ids)
                for (prompt, _), steps in zip(batch, chosen, strict=True)
                for ids in [[token for token, _ in steps]]
            ]

        return self._in_batches(write, rows, [max(len(prompt) // 4, 32) for prompt, _ in rows])

    def stream(self, prompt: str, max_tokens: int = 64, **settings: Any) -> Iterator[str]:
        """The text after a prompt, piece by piece. It ends with the document, unless `past_end` is set.

        The other settings are `temperature`, `top_k`, `top_p` and `seed`.
        """
        ids, shown = [], 0
        for _, token, _ in self._write([(self._texts([prompt])[0], 0)], max_tokens, **settings):
            ids.append(token)
            text = self._text(prompt, ids)
            if not text.endswith("\N{REPLACEMENT CHARACTER}"):  # half a character
                yield text[shown:]
                shown = len(text)
        yield self._text(prompt, ids)[shown:]

    @torch.inference_mode()
    def embed(
        self,
        texts: str | Iterable[str],
        pooling: str | None = None,
        *,
        prompt_name: str | None = None,
        prompt: str | None = None,
    ) -> Any:
        """Return an array with a vector for each text.

        Args:
            texts: The texts.
            pooling: "mean" or "last" of the last layer's content stream, which is zero for a text with no tokens.
                "none" gives a list with an array for each text, which has a row for each token. By default, a
                sentence-transformers model gives that library's vectors, and any other model the mean.
            prompt_name: The name of one of a sentence-transformers model's prompts, such as "query".
            prompt: A text to put before each text, in the place of such a prompt.
        """
        if pooling is None and self.module.backbone.traits.sentence:
            return self._sentence_vectors(check_texts(texts), prompt_name, prompt)
        if prompt_name is not None or prompt is not None:
            raise FirthError(
                "A prompt applies to a sentence-transformers model with its own pooling. Leave it out."
            )
        pooling = checks.choice("pooling", pooling or "mean", POOLINGS)

        def read(batch: list[np.ndarray]) -> list[np.ndarray]:
            if self.module.backbone.traits.max_length:
                found = vectors_in_windows(self.module, batch)
            else:
                hidden_BTD = torch.cat(list(self._predictor.content(batch)), 1).float().cpu().numpy()
                found = [(h_TD[: len(ids)], h_TD[:0]) for h_TD, ids in zip(hidden_BTD, batch, strict=True)]
            return [
                _pooled(h_TD[len(self.vocabulary.start) :], frame_TD, pooling) for h_TD, frame_TD in found
            ]

        rows = self._encode(texts)
        vectors = self._in_batches(read, rows, list(map(len, rows)))
        return vectors if pooling == "none" else np.array(vectors, np.float32).reshape(-1, self.module.dim)

    def _sentence_vectors(self, texts: list[str], prompt_name: str | None, prompt: str | None) -> np.ndarray:
        encoder = self._sentence_encoder
        prefix = encoder.pooling.prompt(prompt_name) if prompt is None else prompt
        rows, was_cut = encoder.encode(texts, prefix)
        self._note_unknown(rows)
        if was_cut:
            self._warn(
                f"Some texts are cut to the model's max_seq_length of {encoder.max_length} tokens, as in "
                'sentence-transformers. The pooling "mean" reads all of a text.'
            )
        vectors = self._in_batches(lambda batch: encoder.vectors(batch, prefix), rows, list(map(len, rows)))
        return np.array(vectors, np.float32).reshape(-1, encoder.pooling.width)

    @cached_property
    def _sentence_encoder(self) -> SentenceEncoder:
        return SentenceEncoder(self.module)

    def tokens(self, text: str) -> list[str]:
        """As the model reads them: one for each row that `embed` gives without pooling."""
        return [self.vocabulary.spellings[token] for token in self.vocabulary.encode(self._texts([text]))[0]]

    def evaluate_text(
        self, text: str | Path, max_tokens: int | None = None, encoding: str = "utf-8"
    ) -> dict[str, float]:
        """The scores of a validation, on a file."""
        self._check_predicts()
        return score_text(self.module, text, max_tokens, encoding)

    def export(self, path: str | Path, format: str | None = None) -> None:
        """Write a new folder that `transformers` loads."""
        export_language_model(self.module, folder_to_export(path, format, "A Transformer"))

    @cached_property
    def _predictor(self) -> Predictor:
        use_kernels(self.module)
        return predictor_for(self.module)

    def _rules(self) -> Rules:
        return self._rules_on.setdefault(self.module.device, Rules(self.vocabulary, self.module.device))

    @cached_property
    def _longest_word(self) -> int:
        return longest_word(self.vocabulary, self.module.counts_V.cpu().numpy())

    @property
    def _kind(self) -> str:
        return type(self.module).__name__.lower()

    def _texts(self, texts: str | Iterable[str]) -> list[str]:
        """Return the texts as a list, normalised if the training text was."""
        return check_texts(texts) if "unnormalised" in self.tokenizer.layout else as_texts(texts)

    def _encode(self, texts: str | Iterable[str]) -> list[np.ndarray]:
        rows = self.vocabulary.encode(self._texts(texts))
        self._note_unknown(rows)
        return [np.array([*self.vocabulary.start, *ids], np.int64) for ids in rows]

    def _order(self, ids: np.ndarray, order: str, seed: int, sample: int) -> np.ndarray:
        places = np.arange(len(self.vocabulary.start), len(ids))
        if order != "random":
            return places if order == "left_to_right" else places[::-1].copy()
        # A text's order is the same in any batch. On a long one, windows still come from left to right.
        noise = random.generator(seed, "order", sample, ids.tobytes().hex()).random(len(places))
        return places[np.argsort(places // self.module.max_context + noise)]

    @torch.inference_mode()
    def _write(
        self,
        rows: Sequence[tuple[str, int]],
        max_tokens: int,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        seed: int | None = None,
        past_end: bool = False,
    ) -> Iterator[tuple[int, int, float]]:
        """For rows of (prompt, number of the sample): a row, its next token, and that token's log-probability."""
        if isinstance(self._predictor, Unmasking):
            raise FirthError(
                "A masked model cannot continue a text. Use fill, or train model=xlnet or causal."
            )
        sampler, seed, eod = Sampler(temperature, top_k, top_p), _seed(seed), self.vocabulary.eod
        checks.integer("max_tokens", max_tokens, high=1 << 24)
        self._warn(self.module.untrained_for("left_to_right", 1))
        prompts = self._encode([self._without_last_space(prompt) for prompt, _ in rows])
        questions = [
            Question(np.pad(ids, (0, max_tokens)), len(ids) + np.arange(max_tokens)) for ids in prompts
        ]
        rules = self._rules().continuation(max_tokens)
        generators = [random.generator(seed, "generate", *row) for row in rows]
        ended: set[int] = set()
        for ids_B, log_prob_B in sampler(self._predictor.draft(questions), rules, generators):
            for row, (token, log_prob) in enumerate(zip(ids_B.tolist(), log_prob_B.tolist(), strict=True)):
                if token == eod and not past_end:
                    ended.add(row)
                elif row not in ended:
                    yield row, token, log_prob
            if len(ended) == len(rows):
                return

    def _without_last_space(self, prompt: str) -> str:
        return prompt.removesuffix(" ") if self.vocabulary.carries_spaces else prompt

    def _text(self, prompt: str, ids: list[int]) -> str:
        text = self.vocabulary.decode_after(ids)
        return text.removeprefix(" ") if not prompt or self._without_last_space(prompt) != prompt else text

    def _in_batches(
        self, work: Callable[[list[Any]], list[T]], items: Sequence[Any], lengths: list[int]
    ) -> list[T]:
        """Items of like length go together, so that there is little padding."""
        results: dict[int, T] = {}
        waiting = sorted(range(len(items)), key=lengths.__getitem__)
        while waiting:
            rows = max(1, _TOKENS_AT_ONCE // min(lengths[waiting[-1]] or 1, 4 * self.module.seq_len))
            batch, waiting = waiting[-rows:], waiting[:-rows]
            results.update(zip(batch, work([items[row] for row in batch]), strict=True))
        return [results[row] for row in range(len(items))]

    def _note_unknown(self, rows: Sequence[Sequence[int]]) -> None:
        if any(self.vocabulary.unknown in ids for ids in rows):
            self._warn("Some of the text is outside the model's vocabulary, and is read as <unk>.")

    def _check_predicts(self) -> None:
        if not self.module.predicts:
            raise FirthError(
                "This model was published without an output layer for tokens. Use embed, fine-tune it, or train "
                "one with model=masked and init_from."
            )

    def _warn(self, message: str | None) -> None:
        if message and message not in self._warned:
            self._warned.add(message)
            log.warning("Warning: %s", message)


def _pooled(hidden_TD: np.ndarray, frame_TD: np.ndarray, pooling: str) -> np.ndarray:
    """A BERT's own two tokens count in the mean, as they do in sentence-transformers."""
    if pooling == "none":
        return hidden_TD.copy()
    every_TD = np.concatenate([hidden_TD, frame_TD])
    return (hidden_TD[-1:] if pooling == "last" else every_TD / max(len(every_TD), 1)).sum(0)


def move(module: torch.nn.Module, device: str) -> None:
    try:
        module.to(device)
    except (RuntimeError, AssertionError) as error:  # torch raises either
        raise FirthError(f"Cannot use the device {device}: {str(error).splitlines()[0]}") from error


def _seed(seed: int | None) -> int:
    return secrets.randbits(63) if seed is None else checks.integer("seed", seed, low=0)
