import itertools
import subprocess

import pytest

NAMESPACES = itertools.count()


@pytest.fixture(scope="session")
def servers():
    with subprocess.Popen(["retide-testbed"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as testbed:
        postgres, redis = testbed.stdout.readline().split()
        yield {"postgres": postgres, "redis": redis}


@pytest.fixture(params=["memory", "sqlite", "postgres", "redis"])
def url(request, tmp_path):
    local = {"memory": "memory:", "sqlite": str(tmp_path / "store.db")}
    return (
        local.get(request.param) or f"{request.getfixturevalue('servers')[request.param]}?namespace=n{next(NAMESPACES)}"
    )
