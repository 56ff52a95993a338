"""Figures, drawn with matplotlib. Import these only when one is needed: it is large."""
