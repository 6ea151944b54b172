"""Serves the files of the web console. The console reads a graph through the ordinary query routes."""

from importlib.resources import files

from fastapi import APIRouter, Response

from ocgl.schema.errors import Refused, quoted

_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "content-security-policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


def console_routes() -> APIRouter:
    """Return the routes of `/` and `/console/`. The files are read once, so no request names a path on disk."""
    router = APIRouter(include_in_schema=False)
    contents = {file.name: file.read_bytes() for file in (files("ocgl.service") / "console").iterdir()}

    @router.get("/console/{name}")
    async def console_file(name: str) -> Response:
        if name not in contents:
            raise Refused(f"The console has no file {quoted(name)}.", 404)
        media_type = _MEDIA_TYPES.get(name.rpartition(".")[2])
        return Response(contents[name], headers=_HEADERS, media_type=media_type)

    @router.get("/")
    async def console() -> Response:
        return await console_file("index.html")

    return router
