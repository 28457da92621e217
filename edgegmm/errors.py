"""The base class of errors that a command prints without a traceback."""

from edgegmm.redaction import redact


class UserError(Exception):
    """`status` is the exit status: 2 for invalid arguments or configuration, 1 for any other failure."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status

    def format_message(self) -> str:
        return f"edgegmm: {redact(str(self))}"


def describe_os_error(error: OSError) -> str:
    return f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)
