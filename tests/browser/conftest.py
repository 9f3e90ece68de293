import pytest
from support import lab


@pytest.fixture(scope="session")
def browser():
    with lab.chromium() as chromium:
        yield chromium


@pytest.fixture(scope="session")
def open_notebook(browser, tmp_path_factory):
    def opened(name, *cells, **options):
        return lab.Notebook(browser, server, folder / f"{name}.ipynb", cells, **options)

    with lab.jupyter_lab(folder := tmp_path_factory.mktemp("lab")) as server:
        yield opened
