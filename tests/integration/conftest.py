import pytest


@pytest.fixture(scope="session", autouse=True)
def short_lived_java():
    """These JVMs end before the optimizing compiler would repay its time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
        yield
