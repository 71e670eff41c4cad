from functools import cache

import pytest

from tests.support.generative_prompts import noise_pictures


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    from tests.support.tiny_generative import BUILDERS

    return cache(lambda name: BUILDERS[name](tmp_path_factory.mktemp(name)))


@pytest.fixture
def load(checkpoint):
    """A model and processor of the test's own."""
    from tests.support.tiny_generative import load

    return lambda name="llava", **options: load(checkpoint(name), **options)


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    return noise_pictures(tmp_path_factory.mktemp("pictures"), 8)
