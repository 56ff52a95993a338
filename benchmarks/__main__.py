"""Runs the named benchmarks, or all of them, and prints Markdown tables."""

import sys

from benchmarks import analysis, client, gibbs, service, trust

BENCHMARKS = {
    "analysis": analysis.speed,
    "scaling": analysis.scaling,
    "uploads": service.uploads,
    "growth": service.growth,
    "formats": service.formats,
    "lists": service.lists,
    "pages": service.pages,
    "footprint": service.footprint,
    "client": client.speed,
    "gibbs": gibbs.speed,
    "trust": trust.speed,
}

if unknown := set(sys.argv[1:]) - BENCHMARKS.keys():
    sys.exit(f"Unknown: {', '.join(unknown)}. The benchmarks are {', '.join(BENCHMARKS)}.")
for name in sys.argv[1:] or BENCHMARKS:
    BENCHMARKS[name]()
