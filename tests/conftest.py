def pytest_addoption(parser):
    parser.addoption("--sample", type=int, default=1, metavar="N", help="run every Nth test")


def pytest_collection_modifyitems(config, items):
    items[:] = items[:: config.getoption("sample")]
