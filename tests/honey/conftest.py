import pytest
from yard import REPOSITORY, Yard


@pytest.fixture(params=["overlay", "copy"])
def yard(request, tmp_path):
    yard = Yard(tmp_path / "honey", tmp_path / "store", copy=request.param == "copy")
    yield yard
    yard.honey.close()


@pytest.fixture
def repository(yard):
    yard.keeper(REPOSITORY)
    return yard
