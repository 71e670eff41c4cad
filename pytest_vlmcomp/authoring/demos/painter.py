"""Asking the image model for pictures, which come inline or by URL."""

import base64
import io
import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from pytest_vlmcomp.authoring.demos.folder import Folder
from pytest_vlmcomp.authoring.demos.writer import Unusable
from pytest_vlmcomp.errors import VlmcompError
from pytest_vlmcomp.examples.picture import FORMATS
from pytest_vlmcomp.files.storage import digest_of, write_bytes
from pytest_vlmcomp.models.served.endpoint import Endpoint
from pytest_vlmcomp.models.served.faults import BadReply
from pytest_vlmcomp.sources.downloads import Refused, download

MAX_BYTES = 50_000_000
_TEMPORARY_ERRORS = (408, 429)


@dataclass(frozen=True, slots=True)
class Painter:
    endpoint: Endpoint
    model: str
    size: str | None
    folder: Folder

    def picture(self, caption: str) -> dict[str, str]:
        """The picture's path in the folder as `image`, and the server's `revised_prompt`."""
        request = {"model": self.model, "size": self.size, "prompt": caption}
        saved = self.folder.saved_reply(request)
        if "image" in saved and (self.folder.path / saved["image"]).is_file():
            return saved
        if "url" in saved:
            with suppress(Unusable):  # The link has expired since, or never led to a picture.
                return self._save(request, saved)
        # No `response_format`: the models that always answer inline refuse it.
        body = {field: value for field, value in request.items() if value}
        reply = self.endpoint.post("/images/generations", body, self._read)
        self.folder.save_reply(request, reply)
        return self._save(request, reply)

    def _read(self, content: bytes) -> dict[str, str]:
        """An inline picture is given as a data URL."""
        address = self.endpoint.address
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            image = json.loads(content)["data"][0]
            revised = address.hide_in_reply(image.get("revised_prompt") or "")
            url = f"data:,{image['b64_json']}" if image.get("b64_json") else image["url"]
            if url:
                return {"url": str(url), "revised_prompt": revised}
        said = address.excerpt(content.decode(errors="replace"))
        raise BadReply(address, f"sent something other than an image ({said})")

    def _save(self, request: object, reply: dict[str, str]) -> dict[str, str]:
        """Write the picture, and put its path in place of the saved reply's URL."""
        url = reply.pop("url")
        content = _decode(url) if url.startswith("data:") else _download(url)
        reply["image"] = f"images/{digest_of(request)[:12]}.{_format_of(content)}"
        write_bytes(self.folder.path / reply["image"], content)
        self.folder.save_reply(request, reply)
        return reply


def _decode(data_url: str) -> bytes:
    try:
        return base64.b64decode(data_url.rpartition(",")[2])
    except ValueError:
        raise Unusable("The picture is not valid base64") from None


def _download(url: str) -> bytes:
    """The link may lead to another host, so it gets no key. It is signed, so it is never shown."""
    if not url.lower().startswith(("http://", "https://")):
        raise Unusable("The picture's link is not a web address")
    with TemporaryDirectory() as folder:
        try:
            download(url, path := Path(folder, "picture"), lambda path: None, MAX_BYTES)
        except ValueError as error:
            status = error.status if isinstance(error, Refused) else 0
            if status in _TEMPORARY_ERRORS or status >= 500 or error.__cause__:
                raise VlmcompError(f"Could not download a picture: {error}.") from None
            # An expired link gives some other status, or a web page.
            raise Unusable(f"The picture could not be downloaded: {error}") from None
        return path.read_bytes()


def _format_of(content: bytes) -> str:
    try:
        with Image.open(io.BytesIO(content), formats=FORMATS) as image:
            image.load()
            return str(image.format).lower()
    except Exception as error:  # Pillow's decoders raise nearly every built-in type on bad bytes.
        raise Unusable("The picture is damaged, or is not an image") from error
