"""Server-rendered pages. The state of each is in its URL."""
