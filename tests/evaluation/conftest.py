import pytest

from tests.evaluation import toys


@pytest.fixture(scope="session")
def people(tmp_path_factory):
    return toys.write_people(tmp_path_factory.mktemp("people"))


@pytest.fixture(scope="session")
def matcher(tmp_path_factory):
    return toys.matcher(tmp_path_factory.mktemp("models") / "green.onnx")


@pytest.fixture(scope="session")
def classifier(tmp_path_factory):
    return toys.classifier(tmp_path_factory.mktemp("models") / "red.onnx")
