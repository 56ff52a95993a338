"""What one upload may hold. Readers check these before they allocate."""

from services.errors import TooLarge

MAX_REQUEST_BYTES = 256 * 2**20
MAX_DECODED_BYTES = 2**30
MAX_FIELDS = 64
MAX_CELLS = 4_000_000
MAX_RUNS = 100_000
MAX_CONFIG_BYTES = 64 * 2**10
MAX_CONFIG_DEPTH = 32
SPLIT_IT = "Send the runs in several uploads."


def check_decoded(size: int, field: str, fix: str = SPLIT_IT) -> None:
    if size > MAX_DECODED_BYTES:
        detail = f"{field} would take {size:,} bytes once decoded; the limit is 1 GiB."
        raise TooLarge(detail, field, fix)


def check_size(runs: int, tasks: int, samples: int, field: str) -> None:
    if tasks * samples > MAX_CELLS:
        detail = f"{field} has {tasks:,} x {samples:,} cells a run; the limit is {MAX_CELLS:,}."
        raise TooLarge(detail, field, "Use fewer tasks or samples.")
    if runs > MAX_RUNS:
        raise TooLarge(f"{field} has {runs:,} runs; the limit is {MAX_RUNS:,}.", field, SPLIT_IT)
