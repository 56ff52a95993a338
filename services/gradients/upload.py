"""A gradient upload's one pass: decode, validate, store."""

from models.experiments import UploadResult
from models.gradients import GradientUploadQuery
from services.gradients.validate import KEYS, validate
from services.logs.fields import read_fields
from services.storage.database import Database
from services.storage.gradients import store_gradients


def upload_gradients(
    database: Database, name: str, body: bytes, query: GradientUploadQuery
) -> UploadResult:
    return store_gradients(database, name, validate(read_fields(body, KEYS), dict(query)))
