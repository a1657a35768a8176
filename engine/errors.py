"""The errors that users are meant to see. The CLI and the server each translate them in one place."""


class TailrankError(Exception):
    """Base of every error that tailrank raises on purpose."""


class InputError(TailrankError, ValueError):
    """A file, query or option is malformed."""


class UnknownNameError(InputError):
    """A query names an entity that the graph lacks, or a relation that the model lacks."""


class ModelError(TailrankError):
    """A model folder is missing, damaged or too new, or the model gave an unusable score."""


class SetupError(TailrankError):
    """A needed package, device or port is not available."""


class ServerError(TailrankError):
    """The server could not be reached, or failed."""
