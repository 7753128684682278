"""The queries of a trained Transformer: scoring, filling, generating and embedding.

Every text is read as a document, so an end-of-document token precedes it and gives its first token a context.
A pretrained BERT puts its [CLS] and [SEP] tokens around the text instead.
"""

import logging
import secrets
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from firth.core import checks, random
from firth.core.devices import move
from firth.core.errors import FirthError
from firth.evaluation.minimal_pairs import Pair, accuracies, read_pairs
from firth.evaluation.sets import SetNames, locate_similarity
from firth.evaluation.texts import text_similarity
from firth.inference.batching import map_batches
from firth.inference.decoding.diffusion import diffuse_prompts
from firth.inference.decoding.gaps import Filling, GappedText, best_fillings, longest_word
from firth.inference.decoding.predictors import NextToken, Predictor, Question, Unmasking
from firth.inference.decoding.rules import Rules
from firth.inference.decoding.scoring import Score, make_score, prediction_order
from firth.inference.decoding.search import Sampler, continue_prompts
from firth.inference.decoding.windows import predictor_for
from firth.inference.embedding import embed_batch, embed_in_windows
from firth.inference.exporting import SENTENCE_TRANSFORMERS, folder_to_export
from firth.inference.held_out import score_text
from firth.inference.texts import ORDERS, POOLINGS, as_texts, check_texts
from firth.interop.huggingface.embedders import export_embedder
from firth.interop.huggingface.language_models import export_language_model
from firth.interop.huggingface.sentence_transformers import SentenceEncoder
from firth.training.callbacks.kernels import use_kernels
from firth.transformer import Diffusion, Transformer

log = logging.getLogger(__name__)

_MOST_RESULTS, _WIDEST_BEAM = 100_000, 10_000


class Generation(NamedTuple):
    prompt: str
    text: str  # the continuation, without the prompt
    log_prob: float
    ids: list[int]


class LanguageModel:
    """A trained Transformer with its `tokenizer`. A method that takes texts returns one result for each text.

    Args:
        module: The trained LightningModule, which is put in evaluation mode.
        warns: Whether to warn of a use that the model was not trained for, or of text that it does not know.
    """

    def __init__(self, module: Transformer, warns: bool = True) -> None:
        self.module = checks.instance("The module", module, Transformer, "a trained XLNet").eval()
        if self.module.tokenizer is None:
            raise FirthError("This model has no tokenizer yet. Use it after trainer.fit(model, data).")
        self.vocabulary = self.module.vocabulary
        self.tokenizer = self.vocabulary.tokenizer
        self.warns, self._warned = warns, set[str]()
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
        """Return the log-probability of each text, by the chain rule.

        Args:
            texts: One text or several.
            order: The order of prediction: "left_to_right", "right_to_left" or "random".
            samples, seed: The number of random orders to average over, and their seed.
            end: Whether to predict the end of the document too.
        """
        checks.choice("order", order, ORDERS)
        self._check_predicts()
        predictor, score = self._predictor, self._predictor.score
        if checks.integer("samples", samples, high=_MOST_RESULTS) > 1 and order != "random":
            raise FirthError('Several samples need the order "random".')
        pseudo = isinstance(predictor, Unmasking) and not isinstance(self.module, Diffusion)
        if order != "left_to_right" and (pseudo or isinstance(predictor, NextToken)):
            kind = type(self.module).__name__.lower()
            raise FirthError(
                f"Only XLNet, MPNet and diffusion can score in the order {order}, and this model is {kind}."
            )
        if pseudo and isinstance(predictor, Unmasking):
            score = predictor.pseudo_score
            self._warn(
                "A masked model gives a pseudo-likelihood: each token is predicted from all the others."
            )
        else:
            self._warn(self.module.untrained_for(order, 1))

        rows = self._encode(texts)
        if end:
            rows = [np.append(ids, self.vocabulary.eod) for ids in rows]
        totals = [np.zeros(len(ids)) for ids in rows]
        for sample in range(samples):
            orders = [prediction_order(self.module, ids, order, seed, sample) for ids in rows]
            questions = list(map(Question, rows, orders))
            scores = map_batches(score, questions, lambda question: len(question.ids), self.module.seq_len)
            for total, question, log_probs in zip(totals, questions, scores, strict=True):
                total[question.order] += log_probs / samples
        results = zip(rows, totals, strict=True)
        return [make_score(self.vocabulary, ids.tolist(), total, pseudo) for ids, total in results]

    @torch.inference_mode()
    def fill(
        self,
        text: str,
        top: int | None = None,
        *,
        tokens: int | str = 1,
        method: str | None = None,
        beam: int = 16,
        candidates: Sequence[Sequence[str]] | Sequence[str] | None = None,
        length_penalty: float = 0.0,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        seed: int | None = None,
        steps: int | None = None,
    ) -> list[Filling]:
        """Fill all the gaps of a text jointly, from left to right.

        Args:
            text: A text with gaps, such as [WORD], [BLANK] or [BLANK:1-3].
            top: The number of fillings or samples. By default it is 5, or all the combinations of `candidates`.
            tokens: The length of a plain [BLANK], such as 2 or "1-3".
            method, beam: "greedy", "beam" or "sample", and the width of the beam. The default is "beam", or
                "sample" with `steps`.
            candidates: A list of texts for each gap, which are ranked instead of searching.
            length_penalty: The ranking divides each log-probability by the number of tokens to this power.
            temperature, top_k, top_p, seed: The settings of the method "sample", as in `stream`.
            steps: For a diffusion model, the number of passes in which to sample all the gaps, in any order.
        """
        self._check_predicts()
        if self._steps(steps):
            if candidates is not None:
                raise FirthError("Candidates are ranked, not sampled in steps. Leave steps out.")
            if method not in (None, "greedy", "sample"):
                raise FirthError(
                    'With steps, the method is "sample" or "greedy". For a beam search, leave steps out.'
                )
            if method == "greedy":
                temperature, top = 0.0, 1
            method = "sample"
        predictor, sampler = self._predictor, Sampler(temperature, top_k, top_p)
        if isinstance(predictor, NextToken):
            raise FirthError(
                "A causal model cannot see the text after a gap. Use generate, or train model=xlnet."
            )
        method = checks.choice("method", "beam" if method is None else method, ("greedy", "beam", "sample"))
        if method != "sample" and (sampler != Sampler() or seed is not None):
            raise FirthError('temperature, top_k, top_p and seed need the method "sample".')
        if method != "beam" and candidates is not None:
            raise FirthError("Candidates are ranked, not searched for. Leave the method out.")
        count = checks.integer("top", 5 if top is None else top, high=_MOST_RESULTS)
        power = checks.number("length_penalty", length_penalty, below=10)
        (text,) = self._texts([text])
        longest = self._longest_word if "[WORD]" in text else 1  # finding it takes a pass over the vocabulary
        gapped = GappedText(text, str(tokens), self._rules(), longest)
        missing, given = sum(map(min, gapped.lengths)), sum(map(len, gapped.given))
        self._note_unknown(gapped.given)
        self._warn(self.module.untrained_for("gaps", (missing - 1) / (missing + given)))

        if method == "sample":
            return gapped.sample(predictor, sampler, count, _seed(seed), steps)
        if candidates is not None:
            lists: Any = [candidates] if all(isinstance(item, str) for item in candidates) else candidates
            found, count = gapped.rank(predictor, [self._texts(texts) for texts in lists]), top or 1 << 30
        else:
            width = 1 if method == "greedy" else max(checks.integer("beam", beam, high=_MOST_RESULTS), count)
            if width > _WIDEST_BEAM and sum(map(max, gapped.lengths)) > 1:
                raise FirthError(f"Over several tokens, top and beam can be at most {_WIDEST_BEAM:,}.")
            found = gapped.search(predictor, width)
        return best_fillings(found, count, power)

    def generate(
        self, prompts: str | Iterable[str], max_tokens: int = 64, *, samples: int = 1, **settings: Any
    ) -> list[Generation]:
        """Return `samples` continuations of each prompt in turn. See `stream` for the other arguments."""
        settings["seed"] = _seed(settings.get("seed"))
        checks.integer("samples", samples, high=_MOST_RESULTS)
        rows = [(prompt, n) for prompt in self._texts(prompts) for n in range(samples)]

        def write(batch: list[tuple[str, int]]) -> list[Generation]:
            ids: list[list[int]] = [[] for _ in batch]
            log_probs: list[list[float]] = [[] for _ in batch]
            for row, token, log_prob in self._write(batch, max_tokens, **settings):
                ids[row].append(token)
                log_probs[row].append(log_prob)
            return [
                Generation(prompt, self._text(prompt, ids[row]), sum(log_probs[row]), ids[row])
                for row, (prompt, _) in enumerate(batch)
            ]

        return map_batches(write, rows, lambda row: max(len(row[0]) // 4, 32), self.module.seq_len)

    def stream(self, prompt: str, max_tokens: int = 64, **settings: Any) -> Iterator[str]:
        """Yield the continuation of a prompt, piece by piece.

        Args:
            prompt, max_tokens: The text to continue, and the largest number of tokens to add.
            **settings: `temperature` (0 is greedy), `top_k`, `top_p` and `seed` control the sampling.
                `past_end=True` continues after the end of the document. `steps` is the number of passes
                that a diffusion model takes, by default one for each token.
        """
        ids, shown = [], 0
        for _, token, _ in self._write([(self._texts([prompt])[0], 0)], max_tokens, **settings):
            ids.append(token)
            text = self._text(prompt, ids)
            if not text.endswith("\N{REPLACEMENT CHARACTER}"):  # hold back an incomplete character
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
        rows = self._encode(texts)
        if self.module.backbone.traits.max_length:
            embed = partial(embed_in_windows, self.module, pooling)
        else:
            embed = partial(embed_batch, self._predictor, pooling)
        vectors = map_batches(embed, rows, len, self.module.seq_len)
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
        embed = partial(encoder.vectors, prompt=prefix)
        vectors = map_batches(embed, rows, len, self.module.seq_len)
        return np.array(vectors, np.float32).reshape(-1, encoder.pooling.width)

    @cached_property
    def _sentence_encoder(self) -> SentenceEncoder:
        return SentenceEncoder(self.module)

    def tokens(self, text: str) -> list[str]:
        """Return the tokens of a text, one for each row that `embed` returns without pooling."""
        return [self.vocabulary.spellings[token] for token in self.vocabulary.encode(self._texts([text]))[0]]

    def evaluate_text(
        self, text: str | Path, max_tokens: int | None = None, encoding: str = "utf-8"
    ) -> dict[str, float]:
        """Return the validation metrics on the file `text`, or on a sample of `max_tokens` tokens from it."""
        self._check_predicts()
        return score_text(self.module, text, max_tokens, encoding)

    def evaluate(self, similarity: SetNames, pooling: str | None = None) -> dict[str, Any]:
        """Return the scores of `embed`, with this pooling, on similarity sets of sentences or of words."""
        embed, paths = partial(self.embed, pooling=pooling), locate_similarity(similarity)
        return {
            "similarity": {name: text_similarity(embed, path) for name, path in paths.items()},
            "analogies": {},
        }

    def evaluate_pairs(self, path: str | Path) -> dict[str, Any]:
        """Return the accuracy on a file or a folder of BLiMP-style minimal pairs, in all and for each paradigm."""
        return accuracies(pairs := read_pairs(path), self.prefers_good(pairs))

    def prefers_good(self, pairs: Sequence[Pair]) -> np.ndarray:
        """Return 1 for each pair whose good sentence has the higher score, 0 for the lower, and 0.5 for a tie."""
        scores = self.score([text for pair in pairs for text in (pair.good, pair.bad)])
        each = zip(scores[::2], scores[1::2], strict=True)
        # With the same tokens, as under a small vocabulary of words, only rounding could tell the two apart.
        margins = [0.0 if good.ids == bad.ids else good.log_prob - bad.log_prob for good, bad in each]
        return (1 + np.sign(margins)) / 2

    def export(self, path: str | Path, format: str | None = None) -> None:
        """Write a new folder for `transformers`. With the format "sentence-transformers", that loads it too."""
        folder = folder_to_export(path, format, "A Transformer", ("huggingface", SENTENCE_TRANSFORMERS))
        (export_embedder if format == SENTENCE_TRANSFORMERS else export_language_model)(self.module, folder)

    @cached_property
    def _predictor(self) -> Predictor:
        use_kernels(self.module)
        return predictor_for(self.module)

    def _rules(self) -> Rules:
        return self._rules_on.setdefault(self.module.device, Rules(self.vocabulary, self.module.device))

    @cached_property
    def _longest_word(self) -> int:
        return longest_word(self.vocabulary, self.module.counts_V.cpu().numpy())

    def _texts(self, texts: str | Iterable[str]) -> list[str]:
        """Return the texts as a list, normalised if the training text was."""
        return check_texts(texts) if "unnormalised" in self.tokenizer.layout else as_texts(texts)

    def _encode(self, texts: str | Iterable[str]) -> list[np.ndarray]:
        rows = self.vocabulary.encode(self._texts(texts))
        self._note_unknown(rows)
        return [np.array([*self.vocabulary.start, *ids], np.int64) for ids in rows]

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
        steps: int | None = None,
    ) -> Iterator[tuple[int, int, float]]:
        """Continue each (prompt, sample number), and yield a row number, a token and its log-probability."""
        self._check_predicts()
        steps, predictor = self._steps(steps), self._predictor
        if isinstance(predictor, Unmasking) and not isinstance(self.module, Diffusion):
            raise FirthError(
                "A masked model cannot continue a text. Use fill, or train model=xlnet, causal or diffusion."
            )
        sampler, seed = Sampler(temperature, top_k, top_p), _seed(seed)
        checks.integer("max_tokens", max_tokens, high=1 << 24)
        self._warn(self.module.untrained_for("left_to_right", 1))
        prompts = self._encode([self._without_last_space(prompt) for prompt, _ in rows])
        rules = self._rules().continuation(max_tokens)
        generators = [random.generator(seed, "generate", *row) for row in rows]
        stop = None if past_end else self.vocabulary.eod
        if isinstance(predictor, Unmasking):
            yield from diffuse_prompts(
                predictor, prompts, sampler, rules, generators, stop, steps or max_tokens
            )
        else:
            yield from continue_prompts(predictor, prompts, sampler, rules, generators, stop)

    def _steps(self, steps: int | None) -> int | None:
        if steps is not None and not isinstance(self.module, Diffusion):
            raise FirthError("Only a diffusion model takes steps. Leave them out, or train model=diffusion.")
        return checks.optional_integer("steps", steps)

    def _without_last_space(self, prompt: str) -> str:
        return prompt.removesuffix(" ") if self.vocabulary.carries_spaces else prompt

    def _text(self, prompt: str, ids: list[int]) -> str:
        text = self.vocabulary.decode_after(ids)
        return text.removeprefix(" ") if not prompt or self._without_last_space(prompt) != prompt else text

    def _note_unknown(self, rows: Sequence[Sequence[int]]) -> None:
        if any(self.vocabulary.unknown in ids for ids in rows):
            self._warn("Some of the text is outside the model's vocabulary, and is read as <unk>.")

    def _check_predicts(self) -> None:
        if not self.module.predicts:
            raise FirthError(
                "This model was released without an output layer for tokens. Use embed, fine-tune it, or train "
                "one with model=masked and init_from."
            )

    def _warn(self, message: str | None) -> None:
        if self.warns and message and message not in self._warned:
            self._warned.add(message)
            log.warning("Warning: %s", message)


def _seed(seed: int | None) -> int:
    return secrets.randbits(63) if seed is None else checks.integer("seed", seed, low=0)
