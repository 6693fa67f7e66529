"""The page's scripts and styles. Their address changes with them, so a browser need never ask for one twice."""

import hashlib
from pathlib import Path

from starlette.responses import Response
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

_FOLDER = Path(__file__).with_name("static")
_DIGEST = hashlib.sha256(b"".join(file.read_bytes() for file in sorted(_FOLDER.iterdir()) if file.is_file()))
ADDRESS = f"/static/{_DIGEST.hexdigest()[:12]}"


class Assets(StaticFiles):
    def __init__(self) -> None:
        super().__init__(directory=_FOLDER)

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers["Cache-Control"] = "private, max-age=31536000, immutable"
        return response
