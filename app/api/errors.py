"""Refusals in OpenAI's shape."""

import json
from typing import Any

from starlette.responses import Response

from engine.errors import DunnockError


class ApiError(DunnockError):
    def __init__(
        self, status: int, message: str, code: str | None = None, param: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self._code = code
        self._param = param

    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        if self.status == 429:
            kind = "rate_limit_error"
        error = {"message": str(self), "type": kind, "param": self._param, "code": self._code}
        return {"error": error}

    def response(self) -> Response:
        headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
        return json_response(self.body(), self.status, headers.get(self.status))


def json_response(
    body: object, status: int = 200, headers: dict[str, str] | None = None
) -> Response:
    # Escaped to ASCII, since a folder's name need not be valid Unicode.
    return Response(json.dumps(body), status, headers, "application/json")
