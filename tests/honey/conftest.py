import pytest
from yard import REPOSITORY, Yard


@pytest.fixture(params=["overlay", "copy"])
def yard(request, tmp_path):
    return Yard(tmp_path / "honey", tmp_path / "store", copy=request.param == "copy")


@pytest.fixture
def repository(yard):
    yard.keeper(REPOSITORY)
    return yard
