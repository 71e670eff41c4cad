"""A folder of images: the user's own, or one unpacked from a downloaded archive."""

import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from pytest_vlmcomp.errors import DataUnavailable
from pytest_vlmcomp.sources.annotations import stays_inside
from pytest_vlmcomp.sources.downloads import announce, data_home, fetched, locked, require_online

# Photos hardly compress, so an archive that swells more than this is something else.
_MAX_EXPANSION = 20
# zipfile raises RuntimeError for an encrypted entry or an unknown compression.
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError)


@dataclass(frozen=True, slots=True)
class ImageFolder:
    own: tuple[str, ...]
    """Where it may lie in the user's data folder."""
    cached: str
    """Where it is unpacked in the cache. The last part is also its name inside the archive."""
    url: str | None = None
    fewest_images: int = 1
    kind: str = "zip"
    """Or `tar`, compressed or not."""
    checksum: str | None = None
    suffix: str = ""
    """What the annotations leave off an image's name."""

    @property
    def path(self) -> Path:
        return data_home() / self.cached

    def unpacked(self) -> Path:
        if self.path.is_dir():
            return self.path
        if self.url is None:
            raise DataUnavailable(f"The folder {self.path.name}/ cannot be downloaded.")
        require_online()
        with locked(self.path):
            if not self.path.is_dir():
                target = self.path.with_suffix(f".{self.kind}")
                with fetched(self.url, target, self.checksum) as archive:
                    self._unpack(archive)
                archive.unlink()
        return self.path

    def _unpack(self, archive: Path) -> None:
        announce(f"Unpacking {self.path}")
        draft, room = self.path.with_suffix(".unpacking"), _MAX_EXPANSION * archive.stat().st_size
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        try:
            for name, size, packed in _files_in(archive, self.kind):
                path = PurePosixPath(stays_inside(name))
                if path.parent.name == self.path.name and "__MACOSX" not in path.parts:
                    if (room := room - size) < 0:
                        raise ValueError(f"it would unpack to over {_MAX_EXPANSION} times its size")
                    (draft / path.name).write_bytes(packed.read())
            if (count := len(list(draft.iterdir()))) < self.fewest_images:
                raise ValueError(
                    f"it has {count:,} files in {self.path.name}/, "
                    f"not at least {self.fewest_images:,}"
                )
            draft.replace(self.path)
        except _DAMAGE as error:
            raise ValueError(f"it is damaged, or not a whole {self.kind} archive") from error
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _files_in(archive: Path, kind: str) -> Iterator[tuple[str, int, Any]]:
    """The name, size and open contents of each. Links are left out."""
    if kind == "zip":
        with zipfile.ZipFile(archive) as zipped:
            files = (file for file in zipped.infolist() if not file.is_dir())
            yield from ((file.filename, file.file_size, zipped.open(file)) for file in files)
    else:
        with tarfile.open(archive) as tar:
            yield from ((m.name, m.size, tar.extractfile(m)) for m in tar if m.isfile())


COCO_URL = "http://images.cocodataset.org/zips/{}.zip"
# The counts are of the photos that SugarCrepe and COCO-Order use.
VAL2017 = ImageFolder(("sugarcrepe/val2017",), "coco/val2017", COCO_URL.format("val2017"), 1560)
VAL2014 = ImageFolder(("aro/val2014",), "aro/val2014", COCO_URL.format("val2014"), 5000)
