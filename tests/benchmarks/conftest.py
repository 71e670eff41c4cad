import pytest

from pytest_vlmcomp.sources.archives import VAL2014, VAL2017


@pytest.fixture
def small_coco():
    """Lets one photo stand for COCO's archives in this process, in place of thousands."""
    usual = [(folder, folder.fewest_images) for folder in (VAL2014, VAL2017)]
    for folder, _ in usual:
        object.__setattr__(folder, "fewest_images", 1)
    yield
    for folder, count in usual:
        object.__setattr__(folder, "fewest_images", count)
