"""The `tailrank.v1` service definition and its generated stubs."""
