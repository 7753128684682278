"""Every model trains on a device that is not the host, with no stray tensor. The meta device needs no GPU.

Its tensors have no values, so a step that waited for the device, to read one, would fail here too.
"""

from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from firth.finetune import Classifier
from firth.runs.builder import Experiment
from firth.runs.planning import plan
from tests.published.tasks import TASKS, arguments_for
from tests.published.tiny import saved
from tests.support import write_labelled

LAYERS = ["softmax", "negative_sampling", "hierarchical_softmax approximation.tree=huffman"]
TRANSFORMER = (
    "tokenizer=word model.dim=16 model.dropout=0.1 model.mem_len=8 loader.seq_len=16 loader.batch_size=4"
)
CASES = [
    *(
        f"model={name} model.engine=autograd approximation={layer}"
        for name in ("skipgram", "cbow")
        for layer in LAYERS
    ),
    *(
        f"model={name} {TRANSFORMER} approximation={layer}"
        for name in ("xlnet", "causal", "masked")
        for layer in LAYERS
    ),
    f"model=xlnet {TRANSFORMER} loader.pairs=true model.micro_batch_size=3 model.activation_checkpointing=true",
    *(f"model={name} {TRANSFORMER} backbone=rotary backbone.kv_heads=2" for name in ("mpnet", "diffusion")),
    f"model=mpnet {TRANSFORMER} loader.pairs=true",
    f"model=xlnet {TRANSFORMER} backbone.norm=pre backbone.activation=relu2 optimizer=muon",
]


class OneDevice(TorchDispatchMode):
    """As on CUDA, only a copy or a single number may come from the host."""

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        tensors = [leaf for leaf in tree_leaves((arguments, keywords)) if isinstance(leaf, torch.Tensor)]
        devices = {tensor.device.type for tensor in tensors if tensor.ndim or tensor.is_meta}
        assert len(devices) < 2 or function is torch.ops.aten.copy_.default, f"{function} mixes devices"
        return function(*arguments, **keywords or {})


def assert_trains_on_meta(*arguments):
    ((config, *_),), *_ = plan([*arguments, "hardware=cpu"])
    experiment = Experiment(config, True)
    experiment.read_init_from()
    experiment.prepare(None)
    if isinstance(
        experiment.model, Classifier
    ):  # on word vectors, its first call copies some hashes to the host
        experiment.model([["tool1"]])
    model, data = experiment.model.to("meta"), experiment.data
    progress = SimpleNamespace(batch_progress=SimpleNamespace(total=SimpleNamespace(processed=0)))
    model._trainer = SimpleNamespace(
        datamodule=data,
        fit_loop=SimpleNamespace(epoch_loop=progress),
        optimizers=[torch.optim.SGD(model.parameters())],
        global_rank=0,
        world_size=1,
        accumulate_grad_batches=1,
        precision_plugin=None,
        gradient_clip_val=None,
    )
    with OneDevice():
        for step in range(2):  # the second reads the memory
            model.compute_loss(data.train_batch(step)).loss.backward()
    gradients = [parameter.grad for parameter in model.parameters() if parameter.grad is not None]
    assert len(gradients) >= 2
    assert all(gradient.is_meta for gradient in gradients)


@pytest.mark.parametrize("settings", CASES)
def test_model(clusters, settings):
    assert_trains_on_meta("data=text", f"data.path={clusters}", *settings.split())


@pytest.mark.parametrize("source", ["vectors_run", "xlnet_run"])
def test_classifier(request, tmp_path, source):
    files = f"init_from={request.getfixturevalue(source)}", f"data.path={write_labelled(tmp_path / 't.csv')}"
    assert_trains_on_meta("model=classifier", "data=labelled", *files)


@pytest.mark.parametrize(("kind", "name"), [("roberta", "mpnet"), ("gpt2", "causal")])
def test_published_model(clusters, kind, name):
    assert_trains_on_meta(f"model={name}", f"init_from={saved(kind)}", "data=text", f"data.path={clusters}")


@pytest.mark.parametrize("task", TASKS)
def test_task(task):
    assert_trains_on_meta(*arguments_for(task, saved("bert"), rows=40))


def test_stray_tensor_is_caught():
    with OneDevice(), pytest.raises(AssertionError, match="mixes devices"):
        torch.ones(3, device="meta")[torch.arange(2)]
