"""Experiments: finding, listing, tagging and deleting them, and fixing what their uploads share."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic_core import from_json
from sqlalchemy import Connection, bindparam, delete, exists, func, insert, or_, select, update

from models.experiments import (
    MAX_TAGS,
    ExperimentDetail,
    ExperimentPage,
    ExperimentPatch,
    ExperimentQuery,
    Series,
)
from models.tables import experiments, losses, runs, tags
from services.errors import Conflict, Invalid, NotFound, shown
from services.storage.database import Database, insert_if_absent
from services.storage.prepared import Prepared
from services.storage.tags import tags_by_id

LAYOUT_NAMES = {4: "full", 2: "pair", None: None}
_SERIES = (
    select(losses.c.loss, losses.c.step, func.count())
    .where(losses.c.experiment_id == bindparam("experiment"))
    .group_by(losses.c.loss, losses.c.step)
)


class ExperimentRow(NamedTuple):
    id: int
    name: str
    tasks: int
    samples: int
    roles: int
    derived_ids: bool
    config: str
    plan: str | None
    runs: int
    retractions: int
    last_number: int


_BY_NAME = select(*experiments.c[ExperimentRow._fields]).filter_by(name=bindparam("name"))
_FIND, _LOCK = Prepared(_BY_NAME), Prepared(_BY_NAME.with_for_update())
_DESCRIBED = select(
    experiments.c.id,
    *experiments.c["name", "tasks", "samples", "roles", "config", "plan", "runs", "created_at"],
)


def find(connection: Connection, name: str, lock: bool = False) -> ExperimentRow:
    """With `lock`, others who would change the experiment wait for this transaction."""
    rows = (_LOCK if lock else _FIND)(connection, name=name)
    if not rows:
        fix = "GET /v1/experiments lists them; an upload creates one."
        raise NotFound(f"There is no experiment named {shown(name)}.", "name", fix)
    return ExperimentRow(*rows[0])


def claim(
    connection: Connection, name: str, tasks: int, samples: int, config: dict[str, Any] | None
) -> ExperimentRow:
    """Lock the experiment for an upload, creating it if new. Its size and config must match."""
    while not (rows := _LOCK(connection, name=name)):
        new = {"name": name, "tasks": tasks, "samples": samples, "config": json.dumps(config or {})}
        new |= {"runs": 0, "retractions": 0, "last_number": 0}
        insert_if_absent(connection, experiments, new)
    experiment = ExperimentRow(*rows[0])
    fix = "An experiment is one learner at one size. Use another experiment name."
    for field, sent in (("tasks", tasks), ("samples", samples)):
        if (fixed := getattr(experiment, field)) != sent:
            detail = f"The upload has {sent} {field}, but the experiment has {fixed}."
            raise Conflict(detail, field, fix)
    if config and experiment.roles is None and experiment.config == "{}":
        # Only gradients without a config came before.
        experiment = experiment._replace(config=json.dumps(config))
        own = update(experiments).filter_by(id=experiment.id)
        connection.execute(own, {"config": experiment.config})
    if config is not None and (found := _difference(json.loads(experiment.config), config)):
        key, stored, given = found
        raise Conflict(f"{key} is {given}, but in the experiment it is {stored}.", key, fix)
    return experiment


def _difference(stored: Any, sent: Any, path: str = "config") -> tuple[str, str, str] | None:
    if not (isinstance(stored, dict) and isinstance(sent, dict)):
        same = stored == sent and isinstance(stored, bool) == isinstance(sent, bool)
        texts = ["absent" if value is ... else shown(value) for value in (stored, sent)]
        return None if same else (path[:200], texts[0], texts[1])
    keys = sorted(stored.keys() | sent.keys())
    found = (_difference(stored.get(k, ...), sent.get(k, ...), f"{path}.{k}") for k in keys)
    return next(filter(None, found), None)


def series(connection: Connection, experiment: ExperimentRow) -> list[Series]:
    rows = sorted(connection.execute(_SERIES, {"experiment": experiment.id}))
    return [Series(loss=loss, step=step, runs=count) for loss, step, count in rows]


def _described(
    database: Database, connection: Connection, rows: Sequence[Sequence[Any]]
) -> list[dict[str, Any]]:
    """The fields of each `Experiment`."""
    tags_of = tags_by_id(database, connection, [row[0] for row in rows])
    return [
        {
            "name": name,
            "tasks": tasks,
            "samples": samples,
            "layout": LAYOUT_NAMES[roles],
            "runs": count,
            "tags": tags_of[key],
            "config": from_json(config),
            "plan": plan and from_json(plan),
            "created_at": created_at,
        }
        for key, name, tasks, samples, roles, config, plan, count, created_at in rows
    ]


def get_experiment(database: Database, name: str) -> ExperimentDetail:
    with database.snapshot() as connection:
        row = find(connection, name)
        own = connection.execute(_DESCRIBED.filter_by(id=row.id)).all()
        distinct = select(func.count(runs.c.supersample.distinct()))
        return ExperimentDetail(
            **_described(database, connection, own)[0],
            supersamples=connection.execute(
                distinct.where(runs.c.experiment_id == row.id)
            ).scalar_one(),
            series=series(connection, row),
        )


def list_experiments(database: Database, query: ExperimentQuery) -> ExperimentPage:
    """Newest first."""
    spellings = (tags.c.key, tags.c.key + "=" + tags.c.value, tags.c.key + ":" + tags.c.value)
    conditions: list[Any] = [
        exists().where(
            tags.c.experiment_id == experiments.c.id, or_(*(s == tag for s in spellings))
        )
        for tag in query.tag
    ]
    if query.search:
        conditions.append(experiments.c.name.icontains(query.search, autoescape=True))
    page = _DESCRIBED.where(*conditions).order_by(experiments.c.id.desc())
    total = select(func.count()).select_from(experiments).where(*conditions)
    with database.read() as connection:
        rows = connection.execute(page.limit(query.limit).offset(query.offset)).all()
        found = {"items": _described(database, connection, rows), "total": connection.scalar(total)}
    return ExperimentPage.model_validate(found)


def patch_experiment(database: Database, name: str, patch: ExperimentPatch) -> ExperimentDetail:
    with database.write() as connection:
        owner = find(connection, name, lock=True).id
        own = tags.c.experiment_id == owner
        connection.execute(delete(tags).where(own, tags.c.key.in_(patch.tags)))
        for key, value in patch.tags.items():
            if value is not None:
                is_text = isinstance(value, str)
                text = value if is_text else json.dumps(value)
                connection.execute(insert(tags).values((owner, key, text, is_text)))
        if connection.execute(select(func.count()).where(own)).scalar_one() > MAX_TAGS:
            raise Invalid(f"An experiment has at most {MAX_TAGS} tags.", "tags")
        if "plan" in patch.model_fields_set:
            plan = patch.plan and patch.plan.model_dump_json()
            connection.execute(update(experiments).where(experiments.c.id == owner), {"plan": plan})
    return get_experiment(database, name)


def delete_experiment(database: Database, name: str) -> None:
    with database.write() as connection:
        owner = find(connection, name, lock=True).id
        connection.execute(delete(experiments).where(experiments.c.id == owner))
