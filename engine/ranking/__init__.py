"""From queries to ranked answers."""
