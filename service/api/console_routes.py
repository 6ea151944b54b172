"""Serves the files of the web console and of `/docs`. The console reads a graph through the ordinary routes."""

from collections.abc import Iterator
from importlib.resources import files
from importlib.resources.abc import Traversable

from fastapi import APIRouter, Request, Response

from ocgl.schema.errors import Refused, quoted
from ocgl.service.access import Access, bearer

_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    # Swagger UI's style sheet has its icons inline.
    "content-security-policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}
_SWAGGER_FILES = "swagger-ui-bundle.js", "swagger-ui.css"


def console_routes(access: Access) -> APIRouter:
    """Return the routes of `/`, `/docs` and `/console/`. Files are read once, so no request names a path on disk."""
    router = APIRouter(include_in_schema=False)
    contents = dict(_read_folder(files("ocgl.service") / "console"))
    contents |= {name: (files("fastapi_offline") / "static" / name).read_bytes() for name in _SWAGGER_FILES}

    @router.get("/console/access")
    async def console_access(request: Request) -> dict[str, bool]:
        """Say whether the request's key may write, so that the console offers only what will work."""
        return {"write": access.may_write(bearer(dict(request.scope["headers"])))}

    @router.get("/console/{name:path}")
    async def console_file(name: str) -> Response:
        if name not in contents:
            raise Refused(f"The console has no file {quoted(name)}.", 404)
        media_type = _MEDIA_TYPES.get(name.rpartition(".")[2])
        return Response(contents[name], headers=_HEADERS, media_type=media_type)

    @router.get("/")
    async def console() -> Response:
        return await console_file("index.html")

    @router.get("/docs")
    async def docs() -> Response:
        return await console_file("docs.html")

    return router


def _read_folder(folder: Traversable, prefix: str = "") -> Iterator[tuple[str, bytes]]:
    """Yield the path and the content of each file below a folder."""
    for entry in folder.iterdir():
        if entry.is_dir():
            yield from _read_folder(entry, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name, entry.read_bytes()
