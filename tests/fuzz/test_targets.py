from random import Random

import pytest
from fuzz.guided import fuzz
from fuzz.target import targets

TARGETS = targets()


@pytest.mark.parametrize("name", TARGETS)
def test_the_seeds_and_their_mutants(name):
    target, random = TARGETS[name], Random(0)
    inputs = list(target.seeds)
    for _ in range(200):
        inputs.append(target.mutant(random.choice(random.choice((target.seeds, inputs))), random))
    for data in inputs:
        target.check(data)


@pytest.mark.slow
@pytest.mark.parametrize("name", TARGETS)
def test_the_fuzzer_reaches_the_parser_and_finds_nothing(name):
    runs, edges, fault = fuzz(name, "-seed=1", "-runs=2000", "-timeout=120")
    assert not fault, fault
    assert runs >= 2000
    assert edges > 5
