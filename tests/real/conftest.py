"""Fixtures for the tests against real servers. The servers themselves are in tests/real/lab."""

import contextlib

import pytest

from tests.real import lab
from tests.real.lab.place import isolation_problem


def pytest_configure():
    if problem := isolation_problem():
        raise pytest.UsageError(problem)


def pytest_collection_modifyitems(items):
    """The manual's examples start the second vLLM, which would slow every later healing of the stack."""
    items.sort(key=lambda item: item.path.name == "test_docs.py")


def pytest_runtest_setup():
    lab.Server.launched = {server: None for server in lab.Server.launched if server.running}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Show the end of each server's log with a failure."""
    report = yield
    if report.failed:
        report.sections += [(f"end of {server.log_path}", server.log_tail()) for server in lab.Server.launched]
    return report


@pytest.fixture
def start():
    """`start(lab.Redis())` starts and returns anything from the lab. All of it ends with the test, last first."""
    with contextlib.ExitStack() as started:
        yield started.enter_context


@pytest.fixture(scope="session")
def stack():
    """The one working lab.Stack that all tests share. To break it, ask for `breakable_stack`."""
    with lab.Stack() as running:
        yield running


@pytest.fixture
def breakable_stack(stack):
    """The shared stack, healed after the test."""
    yield stack
    stack.heal()


@pytest.fixture(scope="session")
def cluster():
    """The one lab.ControlPlane that all tests share."""
    with lab.ControlPlane() as running:
        yield running


@pytest.fixture
def namespace(cluster):
    """The name of a new Kubernetes namespace. Its deletion begins after the test, and is not waited for."""
    name = cluster.create_namespace()
    yield name
    cluster.kubectl("delete", "namespace", name, "--wait=false")


@pytest.fixture(scope="session")
def kvdoctor():
    return lab.Kvdoctor()


@pytest.fixture(scope="session")
def kvdoctor_with_torch():
    """Like `kvdoctor`, in an interpreter that also has CPU torch."""
    return lab.Kvdoctor(lab.python_with_torch())
