"""ARO (Yuksekgonul et al. 2023): relations, attributes and word order."""

from pytest_vlmcomp.benchmarks.aro import order, vg
from pytest_vlmcomp.sources.declaration import Declaration

BENCHMARK = Declaration(
    vg.SIZES | order.SIZES,
    lambda asked: (vg.route if asked.subset in vg.SIZES else order.route)(asked),
    runs_by_default=True,
    needs_every_image=False,
)
