"""A file of queries to a file of answers."""

from tailrank.engine.batch.run import Tally, rank_file

__all__ = ["Tally", "rank_file"]
