"""Formats, the identity of runs, and refusals of bad input."""

import io
import json
import pickle
import zipfile

import numpy as np
import pytest

from services.errors import Problem
from services.logs import limits, records
from services.logs.npz import read_npz
from services.logs.validate import validate
from tests.support.api import numbers, problem
from tests.support.logs import as_lists, learner_log, npz, pair_log, take, train_test_log

LOG = learner_log(runs=3, tasks=16, samples=17)
NO_IDS = {key: value for key, value in LOG.items() if key != "run"}


def counts(result):
    return result["added"], result["unchanged"], result["runs"]


def test_equal_values_are_unchanged_in_any_form(api):
    assert counts(api.upload("a", LOG)) == (6, 0, 6)
    per_side = np.broadcast_to(LOG["sample_mask"][:, None, None], (6, 16, 2, 17))
    for body in [
        json.dumps(as_lists(LOG), indent=1).encode("utf-8-sig"),
        json.dumps({key.upper(): value for key, value in as_lists(LOG).items()}),
        *(npz(LOG, losses=LOG["losses"].astype(t)) for t in ["?", "i8", "f2", ">f8", "g"]),
        npz(LOG, losses=np.where(LOG["losses"], 1.0, -0.0)),
        npz(LOG, losses=np.asfortranarray(LOG["losses"]), task_mask=LOG["task_mask"] * 1.0),
        npz(LOG, sample_mask=per_side),
        npz(LOG, sample_mask=per_side[:, :, 0]),
        npz(LOG, run=LOG["run"].astype(str), supersample=LOG["supersample"] * 1.0),
    ]:
        assert counts(api.upload("a", body)) == (0, 6, 6)
    one = take(LOG, 4) | {"run": None, "supersample": None}
    assert counts(api.upload("a", one, supersample=1, run=1)) == (0, 1, 6)


def test_floats_are_unchanged_across_widths_and_differ_in_the_last_bit(api):
    log = learner_log(runs=2, dtype=np.float32)
    log["losses"][0, 0] = 0
    api.upload("a", log)
    wide = log["losses"].astype(float)
    wide[0, 0] = -0.0
    assert counts(api.upload("a", npz(log, losses=wide))) == (0, 4, 4)
    assert counts(api.upload("a", json.dumps(as_lists(log)))) == (0, 4, 4)
    wide[3, 1, 1, 1, 1] = np.nextafter(wide[3, 1, 1, 1, 1], 1)
    assert problem(api.send("a", npz(log, losses=wide)), 409, "run")["position"] == [3]


def test_a_conflict_stores_nothing(api):
    api.upload("a", take(LOG, slice(5, 6)))
    for key in ("losses", "task_mask", "sample_mask"):
        problem(api.send("a", LOG | {key: 1 - LOG[key]}), 409, "run")
    problem(api.send("a", LOG | {"task_mask": 1 - LOG["task_mask"]}, step=1), 409, "run")
    assert api.get("/v1/experiments/a")["series"] == [{"loss": "loss", "step": 0, "runs": 1}]
    problem(api.send("new", LOG | {"run": np.zeros(6, int)}), 409, "run")
    problem(api.http.get("/v1/experiments/new"), 404)


def test_derived_ids_let_a_grown_file_add_only_what_is_new(api):
    assert counts(api.upload("a", take(NO_IDS, slice(4)))) == (4, 0, 4)
    assert counts(api.upload("a", NO_IDS)) == (2, 4, 6)
    assert counts(api.upload("a", take(NO_IDS, [0, 1, 0]))) == (1, 2, 7)
    assert "run ids" in problem(api.send("a", npz(NO_IDS, losses=1 - LOG["losses"])), 409)["fix"]
    problem(api.send("a", LOG), 409, "run")
    api.upload("b", LOG)
    problem(api.send("b", NO_IDS), 409, "run")


def test_a_single_run_with_short_masks_needs_an_id(api):
    short = take(learner_log(tasks=15, samples=16), 0) | {"run": None}
    problem(api.send("a", short), 422, "run")
    assert counts(api.upload("a", short, run="first")) == (1, 0, 1)
    assert counts(api.upload("b", take(NO_IDS, 0))) == (1, 0, 1)


def test_the_first_upload_fixes_size_layout_and_config(api):
    config = {"optimiser": {"lr": 0.1}, "seed": 2**70, "note": "\0"}
    api.upload("a", npz(LOG, config=json.dumps(config)))
    problem(api.send("a", learner_log(tasks=3, samples=17)), 409, "tasks")
    problem(api.send("a", learner_log(tasks=16, samples=3)), 409, "samples")
    problem(api.send("a", pair_log(LOG)), 409, "losses")
    other = json.dumps(config | {"optimiser": {"lr": 0.2}})
    problem(api.send("a", npz(LOG, config=other)), 409, "config.optimiser.lr")
    assert counts(api.upload("a", json.dumps(as_lists(LOG) | {"config": config}))) == (0, 6, 6)
    assert api.get("/v1/experiments/a")["config"] == config


@pytest.mark.parametrize("block_bytes", [1, 20_000, 2**20])
def test_a_run_is_encoded_alike_whatever_its_neighbours(monkeypatch, block_bytes):
    scales = np.array([1, 1, 0.5, 0.25, 0.1, 1]).reshape(6, 1, 1, 1, 1)
    log = LOG | {"losses": LOG["losses"] * scales}
    alone = [records.to_records(validate(take(log, [k]), {}))[0] for k in range(6)]
    monkeypatch.setattr(records, "BLOCK_BYTES", block_bytes)
    assert records.to_records(validate(log, {})) == alone
    assert [len(record.parts[0]) // (16 * 17) for record in alone] == [1, 1, 17, 17, 33, 1]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_changed_byte_of_an_npz_is_refused_or_changes_nothing(save):
    save(file := io.BytesIO(), a=np.arange(3.0), odd=np.arange(5, dtype=">f4"))
    whole, refused = file.getvalue(), 0
    for place in range(len(whole)):
        try:
            found = read_npz(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        except Problem:
            refused += 1
        else:
            assert [x.tolist() for _, x in found] == [[0, 1, 2], [0, 1, 2, 3, 4]][: len(found)]
            assert all(x.flags.aligned for _, x in found)
    assert refused > len(whole) / 2


@pytest.mark.parametrize(
    "kind", ["bits", "mixed", "per_task", "per_side", "pairs", "no_ids", "parts"]
)
def test_an_export_holds_what_was_uploaded_and_uploads_again(api, kind):
    rng = np.random.default_rng(0)
    mixed = LOG["losses"] * np.array([1, 0.5, 0.1, 1, 1e-300, -3]).reshape(6, 1, 1, 1, 1)
    log = {
        "bits": LOG,
        "mixed": LOG | {"losses": mixed},
        "per_task": LOG | {"sample_mask": rng.integers(0, 2, (6, 16, 17))},
        "per_side": LOG | {"sample_mask": rng.integers(0, 2, (6, 16, 2, 17)), "losses": mixed},
        "pairs": pair_log(LOG),
        "no_ids": NO_IDS,
        "parts": learner_log(runs=1, tasks=201, samples=199, dtype=np.float32),
    }[kind]
    api.upload("a", npz(log, config='{"lr": 1}'), loss="zero one", step=2**40)
    exported = api.http.get("/v1/experiments/a/export").content
    with np.load(io.BytesIO(exported)) as file:
        for key, value in log.items():
            np.testing.assert_array_equal(file[key].astype(value.dtype), value)
    assert api.upload("a", exported)["added"] == 0
    api.upload("copy", exported)
    assert api.get("/v1/experiments/copy")["config"] == {"lr": 1}
    assert numbers(api.analyse("copy")) == numbers(api.analyse("a"))
    piece = api.http.get("/v1/experiments/a/export", params={"offset": 1, "limit": 1})
    assert api.upload("a", piece.content)["unchanged"] == 1


def with_value(key, position, value):
    array = LOG[key].astype(float)
    array[position] = value
    return LOG | {key: array}


def zipped(data, method=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        archive.writestr("losses.npy", data)
    return buffer.getvalue()


def header(shape):
    buffer = io.BytesIO()
    fields = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer, fields)
    return buffer.getvalue()


def ragged():
    fields = as_lists(LOG)
    fields["losses"][2][1][0].pop()
    return json.dumps(fields)


BAD = {
    "nan": (with_value("losses", (3, 0, 1, 7, 0), np.nan), "losses", [3, 0, 1, 7, 0]),
    "infinite": (with_value("losses", (0, 1, 1, 2, 1), -np.inf), "losses", [0, 1, 1, 2, 1]),
    "huge": (with_value("losses", (0, 1, 1, 2, 1), 1e300), "losses", [0, 1, 1, 2, 1]),
    "nan in JSON": (
        json.dumps(as_lists(with_value("losses", (1, 0, 1, 7, 0), np.nan))),
        "losses", [1, 0, 1, 7, 0],
    ),
    "ragged": (ragged(), "losses", [2, 1, 0]),
    "text": (json.dumps(as_lists(LOG) | {"task_mask": [[0, "x"]]}), "task_mask", [0, 1]),
    "mask of 2": (with_value("task_mask", (4, 2), 2), "task_mask", [4, 2]),
    "mask of a half": (with_value("sample_mask", (1, 3), 0.5), "sample_mask", [1, 3]),
    "fractional id": (with_value("run", 2, 0.5), "run", [2]),
    "NUL in an id": (json.dumps(as_lists(LOG) | {"supersample": "a\0"}), "supersample", None),
    "lone surrogate": (json.dumps(as_lists(LOG) | {"supersample": "\ud800"}), "supersample", None),
    "rank": (npz(LOG, losses=LOG["losses"][0, 0]), "losses", None),
    "sides": (npz(LOG, losses=LOG["losses"].transpose(0, 1, 3, 2, 4)), "losses", None),
    "mask shape": (npz(LOG, sample_mask=LOG["sample_mask"].T), "sample_mask", None),
    "mask without runs": (npz(LOG, task_mask=LOG["task_mask"][0]), "task_mask", None),
    "pair with side masks": (
        npz(pair_log(LOG), sample_mask=np.ones((6, 16, 2, 17))), "sample_mask", None,
    ),
    "no runs": (take(LOG, slice(0)), "losses", None),
    "no mask": (npz(LOG, task_mask=None), "task_mask", None),
    "no supersample": (npz(LOG, supersample=None), "supersample", None),
    "too few ids": (npz(LOG, run=[1, 2]), "run", None),
    "two layouts": (LOG | pair_log(LOG), "losses", None),
    "half a layout": (npz(train_test_log(LOG), test_losses=None), "train_losses", None),
    "unknown key": (npz(LOG, task_masks=1), "task_masks", None),
    "repeated key": ('{"run": 1, "run": 2}', "run", None),
    "complex": (npz(LOG, losses=LOG["losses"] * 1j), "losses", None),
    "negative step": (npz(LOG, step=-1), "step", None),
    "infinite config": (npz(LOG, config='{"clip": Infinity}'), "config", None),
    "pickled member": (npz(LOG, config={"lr": 1}), "config", None),
    "pickle": (pickle.dumps(LOG), "body", None),
    "truncated": (npz(LOG)[:-40], "body", None),
    "false header": (zipped(header((10**6, 10**6))), "losses", None),
    "bzip2": (zipped(header((1,)) + bytes(8), zipfile.ZIP_BZIP2), "losses", None),
    "empty": (b"", "body", None),
    "deep JSON": ('{"a":' + "[" * 100_000, "body", None),
}  # fmt: skip


@pytest.mark.parametrize("case", BAD)
def test_bad_input_is_named_and_stores_nothing(shared_api, case):
    body, field, position = BAD[case]
    assert problem(shared_api.send("bad", body), 422, field).get("position") == position
    problem(shared_api.http.get("/v1/experiments/bad"), 404)


@pytest.mark.parametrize("wrapped", ["// my log\n{}", "```json\n{}\n```"])
def test_text_before_json_is_named(shared_api, wrapped):
    refused = shared_api.send("bad", wrapped.format(json.dumps(as_lists(LOG))))
    assert "JSON starts on line 2" in problem(refused, 422, "body")["detail"]


@pytest.mark.parametrize("member", ["xl/workbook.xml", "content.xml"])
def test_a_workbook_is_named(shared_api, member):
    with zipfile.ZipFile(body := io.BytesIO(), "w") as archive:
        archive.writestr(member, "<sheet/>")
    assert "workbook" in problem(shared_api.send("bad", body.getvalue()), 422, "body")["detail"]


def test_losses_whose_bytes_spell_a_workbooks_folder_are_losses(shared_api):
    log = with_value("losses", (0, 0, 0, 0, 0), np.frombuffer(b"xl/\0\0\0\xe0?")[0])
    assert b"xl/" in npz(log)[:2000]
    assert shared_api.upload("spelt", log)["added"] == 6


def test_query_and_body_must_agree(shared_api):
    problem(shared_api.send("bad", LOG, supersample=0), 422, "supersample")
    problem(shared_api.send("bad", LOG, suprsample=0), 422, "suprsample")
    problem(shared_api.send("bad\0", LOG), 422, "name")


def test_limits(shared_api, monkeypatch):
    too_long = {"content-length": str(limits.MAX_REQUEST_BYTES + 1)}
    problem(shared_api.http.post("/v1/experiments/bad/runs", content=b"x", headers=too_long), 413)
    chunks = (b" " * 2**20 for _ in range(3))
    problem(shared_api.http.post("/v1/experiments/bad/analyses", content=chunks), 413)
    wide = {"loss_pairs": np.zeros((2001, 2000, 2), bool), "supersample": 0}
    assert "4,000,000" in problem(shared_api.send("bad", wide), 413, "loss_pairs")["detail"]
    monkeypatch.setattr(limits, "MAX_DECODED_BYTES", 5000)
    problem(shared_api.send("bad", LOG), 413, "body")
    problem(shared_api.send("bad", json.dumps(as_lists(LOG))), 413, "body")
