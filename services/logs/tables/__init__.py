"""Logs as tables with a row for each cell and run: CSV, TSV and Parquet."""
