"""HTTP routes, pages, settings and the command line: parse, call a service, render."""
