import hypothesis
import pytest

import membound as mb

# The same examples every time, so that a failure can be repeated. For a longer search with fresh
# ones: pytest --hypothesis-profile=search
common = {"deadline": None, "database": None, "suppress_health_check": list(hypothesis.HealthCheck)}
hypothesis.settings.register_profile("search", max_examples=2000, derandomize=False, **common)
hypothesis.settings.register_profile("quick", max_examples=40, derandomize=True, **common)


def pytest_configure(config):
    hypothesis.settings.load_profile(config.getoption("hypothesis_profile") or "quick")


@pytest.fixture(autouse=True)
def default_settings():
    yield
    mb.set_threads(None)
    mb.set_isa(None)
