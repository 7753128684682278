"""A W&B workspace with panels for Firth's metrics."""

from typing import Any

from firth.core.errors import FirthError, in_one_line
from firth.core.extras import require

_CURVES = {
    "Held-out text": ["val/nll", "val/unigram_nll"],
    "Training": ["train/loss", "train/lr", "train/tokens_per_second"],
    "word2vec": ["val/wordsim353/spearman", "val/simlex999/spearman", "val/google/3cosadd"],
    "Transformers": ["val/text_nll", "val/any_order_nll", "val/gap_nll", "val/accuracy", "train/grad_norm"],
}


def workspace(entity: str, project: str) -> Any:
    views = require("wandb_workspaces.workspaces", "dashboard", "firth dashboard")
    panels = require("wandb_workspaces.reports.v2", "dashboard", "firth dashboard")
    sections = {name: [panels.LinePlot(title=key, y=[key]) for key in keys] for name, keys in _CURVES.items()}
    sections["Against the work done"] = [
        panels.LinePlot(title=f"{key} by {axis}", x=axis, y=[key])
        for key in ("train/loss", "val/text_nll")
        for axis in ("tokens", "flops", "train_seconds")
    ]
    sections["Results"] = [
        *(panels.BarPlot(title=key, metrics=[key]) for key in ("val/nll", "train_seconds")),
        *(panels.WeavePanelSummaryTable(table_name=name) for name in ("examples", "embeddings")),
    ]
    opened = [views.Section(name=name, panels=own, is_open=True) for name, own in sections.items()]
    return views.Workspace(entity=entity, project=project, name="Firth", sections=opened)


def publish(entity: str | None, project: str) -> str:
    """Save the workspace as a new view of the project, and return its address."""
    import wandb

    try:
        if not wandb.login(prompt=False, verify=False):
            raise FirthError("W&B has no key. To get one, run: wandb login")
        return workspace(entity or str(wandb.Api().default_entity), project).save().url
    except wandb.Error as error:
        raise FirthError(f"W&B did not save the dashboard: {in_one_line(error)}") from error
