"""Each test runs on the GPU if there is one, and else in the simulator."""

import pytest
from support import FIXTURES, HERE, IS_SIMULATED

import gpu_sync


def pytest_addoption(parser):
    parser.addoption("--frameworks", action="store_true", help="also simulate `frameworks` tests")


def pytest_report_header():
    return f"gpu_sync: {gpu_sync.__file__}, on {gpu_sync.device().name}"


def pytest_collection_modifyitems(config, items):
    def is_unwanted(item):
        if config.getoption("frameworks") and item.get_closest_marker("frameworks"):
            return False
        return item.get_closest_marker("gpu" if IS_SIMULATED else "simulator")

    deselected = list(filter(is_unwanted, items))
    config.hook.pytest_deselected(items=deselected)
    items[:] = [item for item in items if item not in deselected]


@pytest.fixture(scope="session")
def kernels():
    """The kernels of the Rust API's examples."""
    return gpu_sync.compile(FIXTURES / "native.cu")


@pytest.fixture(scope="session")
def foreign():
    return gpu_sync.compile(FIXTURES / "foreign.cu", instantiate=["ops::scale<float>"])


@pytest.fixture(scope="session")
def extras():
    return gpu_sync.compile(HERE / "extras.cu")


@pytest.fixture(autouse=True)
def leaves_no_failure():
    yield
    gpu_sync.synchronize()
