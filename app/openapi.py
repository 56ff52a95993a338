"""The OpenAPI document's introduction, and what FastAPI cannot see in the middleware."""

from typing import Any

from app.middleware.access import PUBLIC
from models.common import ProblemDocument
from services.information.bounds import bounds_table

DESCRIPTION = f"""
Generalization bounds for meta-learning, from supersample masks and per-sample losses.

1. Press **Authorize** and paste the output of `metabound-server token`.
2. Upload a log with `POST /v1/experiments/{{name}}/runs`.
3. Get its report with `POST /v1/experiments/{{name}}/analyses`.

<details><summary>The bounds in a report</summary>

{bounds_table()}

</details>
"""


def complete(document: dict[str, Any]) -> None:
    components = document["components"]
    components["schemas"][ProblemDocument.__name__] = ProblemDocument.model_json_schema()
    components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    for path, operations in document["paths"].items():
        for operation in operations.values():
            if not PUBLIC.fullmatch(path):
                operation["security"] = [{"token": []}]
