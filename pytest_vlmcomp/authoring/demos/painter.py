"""Asking the image model for pictures, which come inline or by URL."""

import base64
import io
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image
from pydantic import BaseModel, Field, ValidationError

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


class _Image(BaseModel):
    b64_json: str | None = None
    url: str | None = None
    revised_prompt: str | None = None


class _Body(BaseModel):
    data: list[_Image] = Field(min_length=1)


@dataclass(frozen=True, slots=True)
class Painter:
    endpoint: Endpoint
    model: str
    size: str | None
    folder: Folder

    def picture(self, caption: str) -> dict[str, str]:
        """The picture's path in the folder as `image`, and `revised_prompt` if there is one."""
        request = {"model": self.model, "size": self.size, "prompt": caption}
        saved = self.folder.saved_reply(request) or {}
        if "image" in saved and (self.folder.path / saved["image"]).is_file():
            return saved
        if "url" in saved:
            with suppress(Unusable):  # The link has expired since, or never led to a picture.
                return self._save(request, _Image(**saved))
        # No `response_format`: the models that always answer inline refuse it.
        body = {field: value for field, value in request.items() if value}
        image = self.endpoint.post("/images/generations", body, self._read)
        if not image.b64_json:
            self.folder.save_reply(request, image.model_dump(exclude_none=True))
        return self._save(request, image)

    def _read(self, content: bytes) -> _Image:
        address = self.endpoint.address
        try:
            image = _Body.model_validate_json(content).data[0]
        except ValidationError:
            image = _Image()
        if not (image.b64_json or image.url):
            said = address.excerpt(content.decode(errors="replace"))
            raise BadReply(address, f"sent something other than an image ({said})")
        image.revised_prompt = address.hide_in_reply(image.revised_prompt or "") or None
        return image

    def _save(self, request: object, image: _Image) -> dict[str, str]:
        content = _content_of(image)
        reply = {"image": f"images/{digest_of(request)[:12]}.{_format_of(content)}"}
        if image.revised_prompt:
            reply["revised_prompt"] = image.revised_prompt
        write_bytes(self.folder.path / reply["image"], content)
        self.folder.save_reply(request, reply)
        return reply


def _content_of(image: _Image) -> bytes:
    source = image.b64_json or image.url or ""
    if not image.b64_json and not source.startswith("data:"):
        return _download(source)
    try:
        return base64.b64decode(source.rpartition(",")[2])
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
