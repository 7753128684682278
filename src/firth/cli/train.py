"""The command `firth train`, which trains one run or a sweep."""

import sys

import yaml

from firth import api
from firth.cli.resume import refuse_sweep_in_a_rank, run_sweep
from firth.cli.summary import print_summary
from firth.config.compose import Planned
from firth.core.errors import FirthError
from firth.runs.launch.placement import is_rank_zero
from firth.runs.planning import command_for, plan
from firth.runs.sweep.folder import Sweep


def train(arguments: list[str]) -> None:
    trust_code, arguments = api.TRUST in arguments, [item for item in arguments if item != api.TRUST]
    command = command_for(arguments)
    flags = command.flags
    prints_job = flags.cfg == "job" and flags.resolve
    if not prints_job and (flags.cfg or flags.info or flags.help or flags.hydra_help):
        command.show()
        return
    jobs, sweep = plan(arguments, trust_code, command)
    if prints_job:
        _print_config(jobs[0], flags.package)
    elif sweep is None:
        folder = api.run_job(jobs[0])
        if is_rank_zero():
            print_summary(folder)
    else:
        refuse_sweep_in_a_rank()
        from firth.runs.builder import check_any  # imports torch

        for group in filter(None, (jobs, sweep["probes"])):
            check_any([job.config for job in group], jobs[0].trust_code)
        run_sweep(Sweep.plan(jobs, **sweep), jobs[0].trust_code, changes={})


def _print_config(job: Planned, package: str | None) -> None:
    """Print the config that the run would store. If the run cannot be prepared here, automatic values stay null."""
    from firth.runs.run import config_to_store  # imports torch

    try:
        config = config_to_store(job.config, job.trust_code)
    except FirthError as error:
        warning = f"The automatic values are left as null, since the run cannot start here: {error}"
        print(warning, file=sys.stderr)
        config = job.config
    for key in package.split(".") if package not in (None, "_global_") else ():
        if not isinstance(config, dict) or key not in config:
            raise FirthError(f"The config has no {package}.")
        config = config[key]
    print(yaml.safe_dump(config, sort_keys=False, allow_unicode=True).removesuffix("...\n"), end="")
