"""MAML and Reptile over tasks and samples, through the client. docs/study.md has the results.

Start a server, then run `python examples/study.py`. Run it again to resume.
"""

import argparse
from dataclasses import asdict
from functools import partial
from pathlib import Path

import metabound
import numpy as np
from environments import CLASSES, digits, gaussian
from learners import FirstOrderMaml, Network, NoisyReptile, Reptile

ENVIRONMENTS = {"gaussian": gaussian, "digits": digits}
LEARNERS = {
    "MAML": FirstOrderMaml(),
    "Reptile": Reptile(),
    "noisy Reptile": NoisyReptile(),
    "no meta-training": Reptile(meta_steps=0),
}
CENTRE = 16  # tasks and samples; each sweep holds the other one here
SWEEPS = {"samples": (8, 16, 32, 64, 128), "tasks": (4, 8, 16, 32, 64)}


def train_and_record(run, draw_tasks, learner, tasks, samples):
    x, y = draw_tasks(np.random.default_rng(run.data_seed), 2 * tasks, 2 * samples)
    rng = np.random.default_rng(run.seed)
    network = Network(x.shape[-1], *learner.hidden, CLASSES)
    if isinstance(learner, NoisyReptile):
        log = partial(
            run.record_gradient, noise=learner.noise, dimension=(tasks + 1) * network.size
        )
        shared = learner.noisy_meta_train(network, rng, *run.train(x, y), draw_tasks, log)
        own = learner.noisy_adapt(network, rng, shared, *run.adaptation(x, y), run.train_tasks, log)
    else:
        shared = learner.meta_train(network, rng, *run.train(x, y))
        own = learner.adapt(network, shared, *run.adaptation(x, y))
    run.record(network.errors(own, x, y))


def experiment(options, data, learner, tasks=CENTRE, samples=CENTRE):
    """Makes the runs that are still missing, and returns the experiment's name."""
    planned = metabound.Experiment(
        f"{data}-{learner.lower().replace(' ', '-')}-{tasks}x{samples}",
        tasks=tasks,
        samples=samples,
        supersamples=options.supersamples,
        runs=options.runs,
        config={"data": data, "learner": learner} | asdict(LEARNERS[learner]),
        tags={"study": "example", "data": data, "learner": learner},
        losses="zero_one",
    )
    print(planned.name, flush=True)
    for run in planned.runs():
        train_and_record(run, ENVIRONMENTS[data], LEARNERS[learner], tasks, samples)
    return planned.name


def sweep(options, data, learners, axis):
    sizes = SWEEPS[axis][: options.sizes]
    return [experiment(options, data, x, **{axis: size}) for x in learners for size in sizes]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("study-results"))
    parser.add_argument("--supersamples", type=int, default=4)
    parser.add_argument("--runs", type=int, default=40, help="of each supersample")
    parser.add_argument("--sizes", type=int, default=5, help="take the smallest of each sweep")
    options = parser.parse_args()

    sweeps = {
        (data, axis): sweep(options, data, ["MAML", "Reptile"], axis)
        for data in ENVIRONMENTS
        for axis in SWEEPS
    }
    baselines = [experiment(options, data, "no meta-training") for data in ENVIRONMENTS]
    noisy = sweep(options, "gaussian", ["noisy Reptile"], "samples")

    client = metabound.Client()
    if error := client.push(*baselines, *noisy, *set().union(*sweeps.values())).error:
        raise SystemExit(f"{error} The runs are kept; start the server and run this again.")
    options.output.mkdir(parents=True, exist_ok=True)
    for (data, axis), names in sweeps.items():
        comparison = client.compare(*names, x=axis, group="learner", limits="stored")
        print(f"\n{comparison}")
        for suffix in ("png", "pdf", "csv", "tex"):
            comparison.save(options.output / f"{data}-{axis}.{suffix}")
    print(f"\n{client.compare(*baselines, limits='stored')}\n")
    for name in noisy:
        report, bound = client.report(name), client.gradient_bound(name)["bound"]
        print(
            f"{name}: test risk {report['risks']['test']:.4f}, "
            f"seen-task gap {report['seen_task_gap']:.4f}, gradient bound {bound:.4f}"
        )
    print(f"\nFigures and tables are in {options.output}")


if __name__ == "__main__":
    main()
