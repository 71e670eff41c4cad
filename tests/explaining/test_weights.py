"""The search by halves, on made-up damage that adds up."""

import pytest


def search(damage, distances=None):
    """`damage` gives some layers' squared effect. Each tower has 12 blocks of two layers."""
    from pytest_vlmcomp.explaining.layers import Layer
    from pytest_vlmcomp.explaining.weights import weight_faults

    names = [
        f"{tower}.{n}.{part}" for tower in ("vision", "text") for n in range(12) for part in "ab"
    ]
    distances = distances or {}
    layers = [Layer(n, n.partition(".")[0], None, distances.get(n, 0.01), True) for n in names]
    trials = set()

    def left(restored):
        trials.add(restored)
        return sum(damage(layer.name) for layer in layers if layer not in restored)

    found = weight_faults(left, layers, negligible=0.1)
    return {finding.name: finding.is_spread for finding in found}, len(trials)


@pytest.mark.parametrize("block", range(12))
def test_any_block_is_found_although_its_weights_do_not_stand_out(block):
    found, trials = search(lambda name: 5 if name.startswith(f"vision.{block}.") else 0.001)
    assert found == {f"vision.{block}": False}
    assert trials <= 14


def test_weights_that_stand_out_are_tried_first():
    found, trials = search(lambda name: 9 if name == "text.7.b" else 0.001, {"text.7.b": 0.5})
    assert (found, trials) == ({"text.7.b": False}, 4)


def test_weights_that_stand_out_but_do_no_harm_are_not_blamed():
    found, _ = search(lambda name: 9 if name == "vision.2.a" else 0.001, {"vision.7.b": 0.5})
    assert found == {"vision.2.a": False}


def test_several_faults_are_all_found():
    damage = {"vision.1.a": 4, "vision.1.b": 4, "vision.9.b": 6, "text.3.a": 1}
    found, _ = search(lambda name: damage.get(name, 0.001))
    assert found == {"vision.1": False, "vision.9.b": False, "text.3.a": False}


def test_damage_all_over_a_tower_names_the_tower():
    assert search(lambda name: 1 if "vision" in name else 0.001)[0] == {"vision": True}
    assert search(lambda name: 1)[0] == {"vision": True, "text": True}
