from functools import cache

import pytest

from tests.support.generative_prompts import few_shot, noise_pictures


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    from tests.support.tiny_generative import BUILDERS

    return cache(lambda name: BUILDERS[name](tmp_path_factory.mktemp(name)))


@pytest.fixture
def load(checkpoint):
    """A model and processor of the test's own."""
    from tests.support.tiny_generative import load

    return lambda name="llava", **options: load(checkpoint(name), **options)


@pytest.fixture
def processor_of(checkpoint):
    from transformers import AutoProcessor

    return lambda name: AutoProcessor.from_pretrained(checkpoint(name))


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    return noise_pictures(tmp_path_factory.mktemp("pictures"), 8)


@pytest.fixture
def prompts(pictures):
    return few_shot(pictures[:1], pictures[1:3], ["a dog", "a dog on a cat"])


@pytest.fixture(params=[True, False], ids=["shared", "plain"])
def wrap(request):
    from pytest_vlmcomp.models.generative.model import HfGenerative

    def wrap(model, processor):
        wrapped = HfGenerative(model, processor, share=request.param)
        assert wrapped.shares == request.param, wrapped.notes
        return wrapped

    return wrap
