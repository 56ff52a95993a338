"""CSV, TSV and Parquet uploads. `unchanged` against the .npz shows that every value was read."""

import csv

import numpy as np
import pandas
import pytest

from tests.support.api import numbers, problem
from tests.support.logs import as_frame, learner_log, train_test_log

LOG = learner_log(runs=2, tasks=11, samples=3, dtype=np.float64)
FRAME = as_frame(LOG)
CLEAN = FRAME.to_csv(index=False)
HEAD, *ROWS = CLEAN.splitlines()


def lines(*parts):
    return "\n".join(parts)


FORMS = {
    "clean": CLEAN,
    "index": FRAME.to_csv(),
    "shuffled": FRAME.sample(frac=1, random_state=0).iloc[:, ::-1].to_csv(),
    "tabs": FRAME.to_csv(sep="\t", index=False),
    "European": FRAME.to_csv(sep=";", decimal=",", index=False),
    "quoted commas": FRAME.to_csv(decimal=",", index=False, quoting=csv.QUOTE_ALL),
    "Excel": "\ufeffsep=,\r\n" + CLEAN.replace("\n", "\r\n") + ",,,,,,,,,\r\n",
    "old Mac": CLEAN.replace("\n", "\r"),
    "R's write.table": lines(
        " ".join(f'"{name}"' for name in FRAME),
        *(f'"{k}" {row.replace(",", " ")}' for k, row in enumerate(ROWS, 1)),
    ),
    "NumPy's savetxt": lines(
        "# " + HEAD, *(",".join(f"{x:.18e}" for x in row) for row in FRAME.to_numpy())
    ),
    "title and notes": lines("Losses, by run", "", HEAD, "", *ROWS[:5], "  ", "# note", *ROWS[5:]),
    "joined files": lines(HEAD, *ROWS[:33], HEAD, *ROWS[33:]),
    "headings": lines(HEAD.replace("_", " ").title(), *ROWS).replace(",", " , "),
    "trailing separators": lines(HEAD, *(f"{row}," for row in ROWS)),
    "floats": FRAME.astype(float).to_csv(),
    "booleans": FRAME.astype({"sample_mask": bool}).to_csv().upper(),
    "from one": FRAME.assign(task=FRAME.task + 1, note="a,\nb").to_csv(),
    "named tasks": FRAME.assign(task="t" + FRAME.task.astype(str)).to_csv(),
    "Parquet": FRAME.sample(frac=1, random_state=0).to_parquet(),
    "Parquet with text": FRAME.astype(
        {"run": str, "task": "category", "test_loss": str}
    ).to_parquet(),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_holds_the_same_runs(shared_api, form):
    assert shared_api.upload(form, FORMS[form])["added"] == 4
    assert shared_api.upload(form, LOG) == {"added": 0, "unchanged": 4, "runs": 4}


def test_losses_steps_and_ids_from_columns_or_the_query(api):
    frame = as_frame(LOG, full=False)
    both = pandas.concat(
        [frame.assign(step=10), frame[frame.supersample == 0].assign(step=100_000)]
    )
    text = both.to_csv().replace(",100000", ",1e+05")
    assert api.upload("a", text, loss="hinge") == {"added": 6, "unchanged": 0, "runs": 4}
    assert numbers(api.analyse("a", step=10))["risks"] == api.report(train_test_log(LOG))["risks"]
    one = frame.query("supersample == 0 and run == 1").drop(columns=["supersample", "run"]).to_csv()
    assert api.upload("a", one, supersample=0, run=1, loss="hinge", step=100_000)["unchanged"] == 1
    problem(api.send("a", one, run=1), 422, "supersample")
    problem(api.send("a", text, step=10), 422, "step")


def test_a_late_fraction_is_not_read_as_zero(shared_api):
    log = learner_log(runs=1, tasks=200, samples=200, dtype=np.float64)
    frame = as_frame(log).assign(test_loss="0")
    frame.loc[len(frame) - 1, "test_loss"] = "0.4"
    assert shared_api.report(frame.to_csv())["raw_risks"]["test"] == pytest.approx(0.4 / len(frame))


def changed(column, value, row=7):
    frame = FRAME.astype({column: object})
    frame.loc[row, column] = value
    return frame.to_csv(index=False)


BAD = {
    "missing": (FRAME.drop(index=40).to_csv(), "supersample 0, run 1, task 2, sample 1 is missing"),
    "last missing": (FRAME[:-1].to_csv(), "supersample 1, run 1, task 10, sample 2 is missing"),
    "repeated": (lines(HEAD, *ROWS, ROWS[4]), "task 1, sample 1 is in line 6 and line 134"),
    "one for another": (changed("sample", 0), "is in line 8 and line 9"),
    "whole task": (FRAME[FRAME.task != 4].to_csv(), "No row has task 4"),
    "empty loss": (changed("test_loss", None), "test_loss in line 9 is empty"),
    "NA": ("title\n\n" + changed("train_loss", "NA"), "train_loss in line 11 is 'NA'"),
    "infinite": (changed("train_loss", "Inf"), "must be finite"),
    "percent": (changed("train_loss", "25%"), "must be a number"),
    "mixed marks": (changed("train_loss", "1,5"), "both decimal points and commas"),
    "thousands": (FRAME.assign(train_loss="1,234").to_csv(), "decimals or thousands"),
    "mask": (changed("sample_mask", 2), "sample_mask in line 9 is '2'"),
    "task mask": (changed("task_mask", 1 - FRAME.task_mask[7]), "has the other side"),
    "no run id": (changed("run", None), "run in line 9 is empty"),
    "short row": (lines(HEAD, "", ROWS[0], "0,0,1", *ROWS[1:]), "Line 4 has 3 values"),
    "no column": (FRAME.drop(columns="sample_mask").to_csv(), "no column sample_mask"),
    "half a quad": (FRAME.iloc[:, :-1].to_csv(), "no column unseen_task_train_loss"),
    "misspelt": (CLEAN.replace("supersample", "supersampel"), "'supersampel' is not a known"),
    "no rows": (HEAD + "\n\n", "no rows"),
    "no header": (lines(*ROWS), "table with a header"),
    "UTF-16": (CLEAN.encode("utf-16"), "UTF-8"),
    "cut Parquet": (FRAME.to_parquet()[:-20], "truncated or damaged"),
    "null in Parquet": (
        FRAME.assign(test_loss=FRAME.test_loss.shift()).to_parquet(),
        "row 1 is empty",
    ),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_table_is_refused_with_its_cause(shared_api, case):
    body, cause = BAD[case]
    assert cause in problem(shared_api.send("bad", body), 422)["detail"]
    problem(shared_api.http.get("/v1/experiments/bad"), 404)
