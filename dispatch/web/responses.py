"""JSON, downloads and errors."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote

from fastapi import Request, Response
from fastapi.responses import JSONResponse

from dispatch.web.templating import render


class AsciiJson(JSONResponse):
    """Models' text can hold half a surrogate pair, which UTF-8 cannot carry and a JSON escape can."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content, separators=(",", ":"), default=lambda model: model.model_dump()).encode()


def download_headers(name: str) -> dict[str, str]:
    """Whatever the content is, a browser saves it and never shows it as a page of ours."""
    file_name = quote(PurePosixPath(name).name, safe="", errors="replace")
    return {
        "Content-Type": "application/octet-stream",
        "Content-Disposition": f"attachment; filename*=UTF-8''{file_name}",
        "Content-Security-Policy": "default-src 'none'; sandbox",
    }


def error_response(
    request: Request,
    status: int,
    problems: list[str],
    code: str = "",
    headers: Mapping[str, str] | None = None,
) -> Response:
    """A page for a browser; for anyone else, the JSON that commands print."""
    if "text/html" in request.headers.get("accept", ""):
        template = "locked.html" if status in (401, 403) else "error.html"
        page = render(template, status=HTTPStatus(status), problems=problems)
        return Response(page, status, headers, "text/html")
    error = {"code": code or HTTPStatus(status).name, "message": "\n".join(problems), "problems": problems}
    return AsciiJson({"error": error}, status, headers)
