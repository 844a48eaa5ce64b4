import os
from contextlib import nullcontext

import pytest

from tests.integration.hadoop.checks import SITE_DEFAULTS
from tests.integration.hadoop.cluster import Cluster


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """A new cluster, or the live one in the folder that W2V_SPARK_CLUSTER names.

    These tests never skip: a machine that cannot start the cluster fails them.
    """
    live = os.environ.get("W2V_SPARK_CLUSTER")
    new = tmp_path_factory.mktemp("cluster")
    with nullcontext(Cluster(live)) if live else Cluster.start(new) as cluster:
        cluster.set_defaults(SITE_DEFAULTS)
        if not cluster.client.path("/project/dist").exists():
            cluster.bundle()
        yield cluster


@pytest.fixture(autouse=True)
def no_application_left(cluster):
    """One that a failed test leaves running would hold the memory that the next test needs."""
    yield
    for application in cluster.applications():
        if application["finalStatus"] == "UNDEFINED":
            cluster.kill(application["id"])
