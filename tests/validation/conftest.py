import pytest

from tests.validation.known import caller


@pytest.fixture
def call(backend):
    return caller(backend)
