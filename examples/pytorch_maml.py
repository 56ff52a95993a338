"""Second-order MAML in PyTorch, with two losses at three checkpoints.

It runs alone, or as one job of a Slurm array (see array.sbatch).
"""

import metabound
import torch
from torch.func import functional_call, grad, vmap
from torch.nn.functional import cross_entropy

TASKS, SAMPLES, STEPS = 8, 10, (0, 15, 30)
CONFIG = {"hidden": 16, "inner_rate": 0.5, "meta_rate": 0.02}


def draw_tasks(seed):
    """Two Gaussian classes a task: [2 * TASKS, 2 * SAMPLES, ...]."""
    generator = torch.Generator().manual_seed(seed)
    means = torch.eye(2, 8) + 0.5 * torch.randn(2 * TASKS, 2, 8, generator=generator)
    y = torch.randint(2, (2 * TASKS, 2 * SAMPLES), generator=generator)
    noise = torch.randn(*y.shape, 8, generator=generator)
    return means[torch.arange(2 * TASKS)[:, None], y] + noise, y


def adapted_logits(model, support_x, support_y, query_x):
    def loss(weights):
        return cross_entropy(functional_call(model, weights, support_x), support_y)

    weights = dict(model.named_parameters())
    slopes = grad(loss)(weights)
    adapted = {name: weights[name] - CONFIG["inner_rate"] * slopes[name] for name in weights}
    return functional_call(model, adapted, query_x)


for_each_task = vmap(adapted_logits, in_dims=(None, 0, 0, 0))
experiment = metabound.Experiment(
    "pytorch-maml", tasks=TASKS, samples=SAMPLES, supersamples=3, runs=30, config=CONFIG,
    losses=["zero_one", "cross_entropy"], steps=STEPS,
)  # fmt: skip

for run in experiment.runs(shard=metabound.slurm_shard()):
    x, y = draw_tasks(run.data_seed)
    torch.manual_seed(run.seed)
    width = CONFIG["hidden"]
    model = torch.nn.Sequential(
        torch.nn.Linear(8, width), torch.nn.ReLU(), torch.nn.Linear(width, 2)
    )
    optimiser = torch.optim.Adam(model.parameters(), CONFIG["meta_rate"])
    train_x, train_y = run.train(x, y)

    for step in range(STEPS[-1] + 1):
        if step in STEPS:
            logits = for_each_task(model, *run.adaptation(x, y), x)
            run.record(logits.argmax(-1) != y, loss="zero_one", step=step)
            run.record(
                cross_entropy(logits.mT, y, reduction="none"), loss="cross_entropy", step=step
            )
        # The support and the query both come from the training samples.
        support, query = torch.randperm(SAMPLES).chunk(2)
        logits = for_each_task(model, train_x[:, support], train_y[:, support], train_x[:, query])
        optimiser.zero_grad()
        cross_entropy(logits.mT, train_y[:, query]).backward()
        optimiser.step()

print("Next: metabound report pytorch-maml --loss zero_one")
