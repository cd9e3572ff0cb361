import pytest

from tests.apps.hosts import label_server


@pytest.fixture(scope="module")
def client(studies, tiny_model, tmp_path_factory):
    """Label's client, for a server on the ``studies`` that the module defines."""
    with label_server(studies, tmp_path_factory.mktemp("server"), "--model", tiny_model) as client:
        yield client
