"""A folder of images: the user's own, or one unpacked from a downloaded archive."""

import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from pytest_vlmcomp.errors import DataUnavailable
from pytest_vlmcomp.sources import downloads
from pytest_vlmcomp.sources.annotations import stays_inside
from pytest_vlmcomp.sources.downloads import Download, announce, data_home, from_url, locked

# Photos hardly compress, so an archive that swells more than this is something else.
_MAX_EXPANSION = 20
# zipfile raises RuntimeError for an encrypted entry or an unknown compression.
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError)


@dataclass(frozen=True, slots=True)
class ImageFolder:
    own: tuple[str, ...]
    """Where it may lie in the data folder."""
    cached: str
    """Under the cache. Its last part is the folder's name inside the archive."""
    download: Download | None = None
    fewest_images: int = 1
    kind: str = "zip"
    """Or `tar`, compressed or not."""
    suffix: str = ""
    """What the annotations leave off an image's name."""

    @property
    def path(self) -> Path:
        return data_home() / self.cached

    def unpacked(self) -> Path:
        if not self.path.is_dir():
            if self.download is None:
                raise DataUnavailable(f"The folder {self.path.name}/ cannot be downloaded.")
            downloads.require_online()
            with locked(self.path):
                if not self.path.is_dir():
                    self._unpack(self.download(self.path.with_suffix(f".{self.kind}"), self._check))
        return self.path

    def _unpack(self, archive: Path) -> None:
        draft = self.path.with_suffix(".unpacking")
        shutil.rmtree(draft, ignore_errors=True)
        announce(f"Unpacking {archive}")
        try:
            draft.mkdir()
            with self._images_in(archive) as images:
                for name, _, opened in images:
                    with opened() as packed, (draft / name).open("wb") as file:
                        shutil.copyfileobj(packed, file)
            draft.replace(self.path)
        except _DAMAGE as error:
            archive.unlink()
            raise DataUnavailable(f"The downloaded {archive.name} is damaged: {error}.") from error
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        archive.unlink()

    def _check(self, archive: Path) -> None:
        try:
            with self._images_in(archive) as images:
                sizes = [size for _, size, _ in images]
        except _DAMAGE as error:
            raise ValueError(f"it is not a whole {self.kind} archive") from error
        if len(sizes) < self.fewest_images:
            raise ValueError(
                f"it has {len(sizes):,} files in {self.path.name}/, "
                f"not at least {self.fewest_images:,}"
            )
        if sum(sizes) > _MAX_EXPANSION * archive.stat().st_size:
            raise ValueError(f"it would unpack to over {_MAX_EXPANSION} times its size")

    @contextmanager
    def _images_in(self, archive: Path) -> Iterator[list[tuple[str, int, Callable[[], Any]]]]:
        """Each one's name, size and way to open it. Links are left out."""
        files: list[tuple[str, int, Callable[[], Any]]]
        with zipfile.ZipFile(archive) if self.kind == "zip" else tarfile.open(archive) as file:
            if isinstance(file, zipfile.ZipFile):
                zipped = (one for one in file.infolist() if not one.is_dir())
                files = [(one.filename, one.file_size, partial(file.open, one)) for one in zipped]
            else:
                files = [(m.name, m.size, partial(file.extractfile, m)) for m in file if m.isfile()]
            yield [
                (path.name, size, opened)
                for name, size, opened in files
                if (path := PurePosixPath(stays_inside(name))).parent.name == self.path.name
                and "__MACOSX" not in path.parts
            ]


COCO_URL = "http://images.cocodataset.org/zips/{}.zip"
_2017, _2014 = (from_url(COCO_URL.format(split)) for split in ("val2017", "val2014"))
# The counts are of the photos that SugarCrepe and COCO-Order use.
VAL2017 = ImageFolder(("sugarcrepe/val2017",), "coco/val2017", _2017, 1560)
VAL2014 = ImageFolder(("aro/val2014",), "aro/val2014", _2014, 5000)
