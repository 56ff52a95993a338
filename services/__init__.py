"""What the product does: mathematics, file formats and storage, with no HTTP."""
