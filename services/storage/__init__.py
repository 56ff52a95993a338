"""Reading and writing the database, with one code path for SQLite and Postgres."""
