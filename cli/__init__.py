"""The `tailrank` command."""
