"""The path and context extractors, shared by training and serving."""
