"""A folder of images: the user's own, or one unpacked from a downloaded zip archive."""

import shutil
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from pytest_vlmcomp.errors import DataUnavailable
from pytest_vlmcomp.sources.annotations import stays_inside
from pytest_vlmcomp.sources.downloads import Download, announce, locked, require_online

# Photos hardly compress, so an archive that swells more than this is something else.
_MAX_EXPANSION = 20


@dataclass(slots=True)
class ImageFolder:
    local: Path | None
    """The user's folder, if there is one."""
    cached: Path
    """Named like the folder inside the archive."""
    download: Download | None
    fewest_images: int
    _failure: DataUnavailable | None = field(default=None, init=False)

    def is_on_disk(self) -> bool:
        return self.local is not None or self.cached.is_dir()

    def get(self) -> Path:
        # Subsets share a folder, and one failed download of a gigabyte is enough.
        if self._failure is not None:
            raise self._failure
        if not self.is_on_disk():
            try:
                self._make()
            except DataUnavailable as error:
                self._failure = error
                raise
        return self.local or self.cached

    def _make(self) -> None:
        if self.download is None:
            raise DataUnavailable(f"The folder {self.cached.name}/ cannot be downloaded.")
        require_online()
        with locked(self.cached):
            if self.cached.is_dir():
                return
            archive = self.download(self.cached.with_suffix(".zip"), self._check)
            draft = self.cached.with_suffix(".unpacking")
            shutil.rmtree(draft, ignore_errors=True)
            announce(f"Unpacking {archive}")
            try:
                with zipfile.ZipFile(archive) as file:
                    file.extractall(draft, self._images_in(file))
                (draft / self.cached.name).replace(self.cached)
            # zipfile raises RuntimeError for an encrypted entry or an unknown compression.
            except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
                archive.unlink()
                raise DataUnavailable(
                    f"The downloaded {archive.name} is damaged: {error}."
                ) from error
            finally:
                shutil.rmtree(draft, ignore_errors=True)
            archive.unlink()

    def _check(self, archive: Path) -> None:
        try:
            with zipfile.ZipFile(archive) as file:
                for name in file.namelist():
                    stays_inside(name)
                images = self._images_in(file)
        except zipfile.BadZipFile as error:
            raise ValueError("it is not a whole zip archive") from error
        if len(images) < self.fewest_images:
            raise ValueError(
                f"it has {len(images):,} files in {self.cached.name}/, "
                f"not at least {self.fewest_images:,}"
            )
        if sum(image.file_size for image in images) > _MAX_EXPANSION * archive.stat().st_size:
            raise ValueError(f"it would unpack to over {_MAX_EXPANSION} times its size")

    def _images_in(self, file: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
        folder = PurePosixPath(self.cached.name)
        return [
            entry
            for entry in file.infolist()
            if not entry.is_dir() and PurePosixPath(entry.filename).parent == folder
        ]
