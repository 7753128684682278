"""`firth dashboard`."""

from argparse import Namespace
from typing import Any

from firth.tracking.dashboard import publish


def add_command(commands: Any) -> None:
    help = "add a view for Firth's runs to a W&B project"
    parser = commands.add_parser("dashboard", help=help, description=help)
    parser.add_argument("--project", default="firth", help="as in logger.project (firth)")
    parser.add_argument("--entity", help="a W&B user or team; by default your own")
    parser.set_defaults(run=_dashboard)


def _dashboard(options: Namespace) -> None:
    print(publish(options.entity, options.project))
