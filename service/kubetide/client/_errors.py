"""How a call fails, and which failures are worth another try."""

# Proxies answer with the last three when they drop a stream.
_PASSING = {
    *("UNAVAILABLE", "RESOURCE_EXHAUSTED", "DEADLINE_EXCEEDED"),
    *("CANCELLED", "INTERNAL", "UNKNOWN"),
}


class ClientError(Exception):
    """A call failed. `code` is the name of a gRPC status, such as `PERMISSION_DENIED`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class SetupError(ClientError):
    """A certificate or a token's source failed: a mistake at first, but later a rotation."""


def may_pass(error: ClientError) -> bool:
    return error.code in _PASSING and not isinstance(error, SetupError)
