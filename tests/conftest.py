import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import pytest
from hypothesis import settings
from support import awkward_models

import surgery

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def tiny():
    return surgery.sample_model("tiny")


@pytest.fixture(scope="session")
def fashion():
    return surgery.sample_model("fashion")


@pytest.fixture(scope="session")
def awkward(tmp_path_factory):
    """The path of each awkward model, by name."""
    return {path.stem: path for path in awkward_models.write_cases(tmp_path_factory.mktemp("awk"))}
