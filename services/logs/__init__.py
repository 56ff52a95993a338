"""Uploaded logs: the file formats, the one validated type, and its stored form."""
