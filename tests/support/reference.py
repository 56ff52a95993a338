"""The bounds straight from their definitions, with dictionaries. Shares no code with the server."""

import itertools
import math
from collections import Counter, defaultdict

import numpy as np
from scipy import optimize, special


def observations(log):
    """(supersample, cell, t, s, quad), with per-side sample masks reduced to per-task ones."""
    losses = log["losses"].astype(float)
    runs, tasks, _, samples, _ = losses.shape
    mask = log["sample_mask"]
    mask = {2: mask[:, None, None], 3: mask[:, :, None], 4: mask}[mask.ndim]
    mask = np.broadcast_to(mask, (runs, tasks, 2, samples))
    for k, i, j in np.ndindex(runs, tasks, samples):
        quad = losses[k, i, :, j].tolist()
        if mask[k, i, 0, j] != mask[k, i, 1, j]:
            quad[1].reverse()
        yield (
            log["supersample"][k],
            (i, j),
            int(log["task_mask"][k, i]),
            int(mask[k, i, 0, j]),
            quad,
        )


def groups(log, scope):
    found = defaultdict(list)
    for supersample, cell, t, s, quad in observations(log):
        if scope != "pooled":
            found[(supersample, cell) if scope == "conditional" else cell].append((t, s, quad))
            continue
        for a, b in np.ndindex(2, 2):
            turned = [[quad[x ^ a][y ^ b] for y in (0, 1)] for x in (0, 1)]
            found[0].append((t ^ a, s ^ b, turned))
    return list(found.values())


def law(group, levels, balanced):
    sizes = Counter((t, s) for t, s, _ in group)
    joint = defaultdict(float)
    for t, s, quad in group:
        weight = 1 / len(group)
        if balanced:
            sides, tasks = {b for _, b in sizes}, {a for a, b in sizes if b == s}
            weight = 1 / (len(sides) * len(tasks) * sizes[t, s])
        spreads = [
            [(k, w) for k in range(levels) if (w := 1 - abs(x * (levels - 1) - k)) > 0]
            for x in quad[0] + quad[1]
        ]
        for corner in itertools.product(*spreads):
            points, weights = zip(*corner, strict=True)
            joint[t, s, (points[:2], points[2:])] += weight * math.prod(weights)
    return joint


def laws(joint, variable, mask, masks, balanced):
    """P and Q on (variable, mask), as aligned arrays."""
    values = {v: k for k, v in enumerate({variable(*key) for key in joint})}
    p = np.zeros((len(values), masks))
    for key, mass in joint.items():
        p[values[variable(*key)], mask(*key)] += mass
    p /= p.sum()
    return p, np.outer(p.sum(axis=1), np.full(masks, 1 / masks) if balanced else p.sum(axis=0))


def kl(p, q):
    return max(float(special.rel_entr(p, q).sum()), 0)


def pair(t, s, q):
    train, test = q[t][s], q[1 - t][1 - s]
    return (train, test) if s == 0 else (test, train)


def terms(joint, levels, balanced):
    def mean(f):
        return sum(mass * f(*key) for key, mass in joint.items())

    def with_s(variable):
        return laws(joint, variable, lambda t, s, q: s, 2, balanced)

    def step(given, variable):
        total = 0
        for value in (0, 1):
            if part := {key: mass for key, mass in joint.items() if key[given] == value}:
                both = laws(part, variable, lambda *key: key[1 - given], 2, balanced)
                total += sum(part.values()) * math.sqrt(2 * kl(*both))
        return total

    def difference(*key):
        return (pair(*key)[1] - pair(*key)[0]) / (levels - 1)

    x = {
        "train": mean(lambda t, s, q: q[t][s]) / (levels - 1),
        "test": mean(lambda t, s, q: q[1 - t][1 - s]) / (levels - 1),
        "seen_task_test": mean(lambda t, s, q: q[t][1 - s]) / (levels - 1),
        "unseen_task_train": mean(lambda t, s, q: q[1 - t][s]) / (levels - 1),
        "ld": kl(*with_s(difference)),
        "pair": kl(*with_s(pair)),
        "sides": sum(kl(*with_s(lambda *key, b=b: pair(*key)[b])) for b in (0, 1)),
        "ecmi": kl(*laws(joint, lambda t, s, q: q, lambda t, s, q: 2 * t + s, 4, balanced)),
        "two_step": step(1, lambda t, s, q: (q[0][s], q[1][s])) + step(0, lambda t, s, q: q[1 - t]),
    }
    p, q = with_s(difference)
    square, gap = mean(lambda *key: difference(*key) ** 2), abs(x["test"] - x["train"])
    return x | {
        **{f"{name}_sqrt": math.sqrt(2 * x[name]) for name in ("ld", "pair", "ecmi")},
        "fast_rate": min(x["pair"], x["sides"]),
        "ld_fast_rate": min(x["ld"], x["sides"]),
        "ld_moment": math.sqrt(2 * (square + gap) * x["ld"]),
        "ld_hellinger": math.sqrt((4 * square + 2 * gap) * ((p**0.5 - q**0.5) ** 2).sum()),
        "ld_js": 2 * math.sqrt((4 * square + gap) * (kl(p, (p + q) / 2) + kl(q, (p + q) / 2))),
    }


def binary_kl(p, q):
    return kl([p, 1 - p], [q, 1 - q])


def largest_gap(risk, information, symmetric=False):
    def excess(r):
        middle = (risk + r) / 2
        return binary_kl(risk, middle) + symmetric * binary_kl(r, middle) - information

    return (1 if excess(1) <= 0 else optimize.brentq(excess, risk, 1, xtol=1e-14)) - risk


def fast_rate(risk, information):
    if risk == 0 or information == 0:
        return information / math.log(2)

    def objective(log_distance):
        c = math.log(2) * -math.expm1(log_distance)
        return (-math.log(2 - math.exp(c)) / c - 1) * risk + information / c

    options = {"bounds": (-34, -1e-9), "options": {"xatol": 1e-12}}
    return optimize.minimize_scalar(objective, method="bounded", **options).fun


def report(log, scope, estimator="balanced", levels=2):
    """The four risks and the bounds that apply to any losses in [0, 1]."""
    found, balanced = groups(log, scope), estimator == "balanced"
    each = [terms(law(group, levels, balanced), levels, balanced) for group in found]
    weights = [len(group) for group in found]
    x = {name: np.average([e[name] for e in each], weights=weights) for name in each[0]}
    risk = min(x["train"], 1)
    return x | {
        **{f"{name}_kl": largest_gap(risk, x[name]) for name in ("ld", "pair", "ecmi")},
        **{name: fast_rate(risk, x[name]) for name in ("fast_rate", "ld_fast_rate")},
        "binary_js": largest_gap(risk, x["sides"], symmetric=True),
    }
