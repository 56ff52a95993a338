"""An upload's one pass: decode, validate, store."""

from models.experiments import UploadQuery, UploadResult
from services.logs.formats import read_logs
from services.storage.database import Database
from services.storage.uploads import store_logs


def upload(database: Database, name: str, body: bytes, query: UploadQuery) -> UploadResult:
    return store_logs(database, name, read_logs(body, dict(query)))
