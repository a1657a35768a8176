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


class StateError(TailrankError):
    """A state folder cannot be used, or a change could not be stored in it."""


class ServerError(TailrankError):
    """The server could not be reached, refused the call, or failed. `code` names the gRPC status."""

    def __init__(self, message: str, code: str = "UNKNOWN") -> None:
        super().__init__(message)
        self.code = code
