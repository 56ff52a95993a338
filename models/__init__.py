"""SQLAlchemy tables and pydantic schemas."""
