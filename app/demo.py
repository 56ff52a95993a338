"""A small real sweep, so that the first page is not empty."""

from importlib.resources import files

from models.experiments import ExperimentPatch, UploadQuery
from services.storage.database import Database
from services.storage.experiments import patch_experiment
from services.upload import upload

TAGS = ExperimentPatch(tags={"demo": True, "learner": "prototypical", "data": "Omniglot"})


def load_demo(database: Database) -> None:
    for samples in (64, 32, 16):
        name = f"demo-omniglot-m{samples}"
        log = files("app") / "demo_logs" / f"omniglot_proto_m{samples}_zero_one.npz"
        if upload(database, name, log.read_bytes(), UploadQuery()).added:
            patch_experiment(database, name, TAGS)
