import pytest
from support import lab


@pytest.fixture(scope="session")
def open_notebook(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    with lab.chromium() as browser, lab.jupyter_lab(folder) as server:
        yield lambda name, *cells: lab.Notebook(browser, server, folder / f"{name}.ipynb", cells)
