"""A pytest plugin for notebooks that are checked side by side: kernels that start at once can take the same port."""

import pytest
from filelock import FileLock


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    with FileLock(item.config.cache.mkdir("kernels") / "starting.lock"):
        return (yield)
