from pathlib import Path

import pytest

from tests.support import firth_command, history_of, result_of

XLNET = ["model=xlnet", "model.dim=32", "loader.seq_len=16", "loader.batch_size=2", "loader.val_tokens=64"]


def train(corpus, *settings):
    firth_command("train", "data=text", f"data.path={corpus}", "run_dir=run", *settings).ok()
    return Path("run")


@pytest.mark.parametrize("model", [["model=cbow"], XLNET])
def test_fast_goes_through_every_stage(clusters, model):
    result = result_of(train(clusters, "debug=fast", "data.test_fraction=0.05", *model))
    assert result["steps"] == 4
    assert {"val/nll", "test/nll"} <= set(result)


def test_overfit_learns_one_batch_by_heart(clusters):
    run = train(
        clusters, "debug=overfit", *XLNET, "permutation=left_to_right", "tokenizer=word", "model.lr=0.01"
    )
    assert history_of(run)[-1]["train/loss"] < 0.5  # fresh text cannot get below log(10)


def test_profile_is_written_into_the_run(clusters):
    assert "run_training_batch" in (train(clusters, "debug=profile") / "fit-profile.txt").read_text()
