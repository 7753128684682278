"""An Optuna search. The study is rebuilt from the finished jobs for each proposal, so it needs no storage."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from firth.config.settings import section
from firth.core import checks, random
from firth.core.errors import FirthError
from firth.core.extras import require

_RANDOM_TRIALS = 5  # before the results guide the choice


class Search:
    """A search whose trials are variations of `config`. `conf/sweep/optuna.yaml` explains the `settings`."""

    def __init__(self, settings: Mapping[str, Any], config: Mapping[str, Any], fixed: Sequence[str]) -> None:
        self.optuna = require("optuna", "optuna", "sweep=optuna")
        self.optuna.logging.set_verbosity(self.optuna.logging.WARNING)
        settings = section({"search": settings}, "search", ["trials", "space"])
        self.trials, self.config = checks.integer("search.trials", settings.get("trials")), config
        ranges = _flat(section(settings, "space"), config, "")
        self.space = {key: self._distribution(key, range_) for key, range_ in ranges if key not in fixed}
        if not self.space:
            raise FirthError(
                "search.space leaves nothing to search. Add a key: +search.space.model.KEY=[A,B]."
            )

    def propose(self, number: int, past: Sequence[tuple[Mapping[str, Any], float]]) -> dict[str, Any]:
        """Return the values for a trial, given the values and the cost of each finished trial."""
        seed = random.key(self.config["seed"], "search", number) % 2**32
        sampler = self.optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)
        study = self.optuna.create_study(sampler=sampler)
        for values, cost in past:
            study.add_trial(self.optuna.create_trial(params=values, distributions=self.space, value=cost))
        return study.ask(self.space).params

    def config_with(self, values: Mapping[str, Any]) -> dict[str, Any]:
        config = copy.deepcopy(dict(self.config))
        for key, value in values.items():
            *path, name = key.split(".")
            place = config
            for part in path:
                place = place[part]
            place[name] = value
        return config

    def _distribution(self, key: str, range_: Any) -> Any:
        kinds = self.optuna.distributions
        try:
            if isinstance(range_, list):
                return kinds.CategoricalDistribution(range_)
            whole = all(isinstance(range_[end], int) for end in ("low", "high"))
            return (kinds.IntDistribution if whole else kinds.FloatDistribution)(**range_)
        except (TypeError, ValueError, KeyError) as error:
            raise FirthError(
                f"search.space.{key} must be a list, or {{low: A, high: B, log: true}}: {error}"
            ) from error


def _flat(space: Mapping[str, Any], config: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in space.items():
        if key not in config:
            raise FirthError(f"search.space has {prefix}{key}, which is not a setting of the options chosen.")
        if isinstance(config[key], Mapping) and isinstance(value, Mapping):
            yield from _flat(value, config[key], f"{prefix}{key}.")
        else:
            yield prefix + key, value
