"""Imported last by the fork server, to do once what each run would otherwise do again."""

import logging

from PIL import Image

from pytest_vlmcomp.models.presets import read_presets
from pytest_vlmcomp.models.spec import backends
from pytest_vlmcomp.results.run import Run
from pytest_vlmcomp.results.versioned import fields_of
from pytest_vlmcomp.scoring.choosing import scorers

Image.init()
backends()
scorers()
read_presets(())
fields_of(Run(()))

# pytest goes through every listed logger six times for each item, and torch has hundreds.
# They work as before: their modules hold them, and they hold their parents and handlers.
_listed = logging.root.manager.loggerDict
for _name in [name for name in _listed if name.startswith("torch.")]:
    del _listed[_name]
