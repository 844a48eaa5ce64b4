import pytest


@pytest.fixture(scope="session", autouse=True)
def short_lived_java():
    """These JVMs end before the optimizing compiler would repay its time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
        yield


@pytest.fixture(scope="session", autouse=True)
def no_cloud_metadata():
    """Set before any JVM starts, so that its workers' S3 clients stay on loopback too."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield
