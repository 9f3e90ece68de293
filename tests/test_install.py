"""Each test makes a clean environment outside the checkout."""

import json
import os
import subprocess
import sys
import time
import tomllib
import urllib.request

import numpy as np
import pytest
from support.models import ROOT, plain_session

pytestmark = pytest.mark.full
MAIN_JOB = """
import pathlib, sys, surgery
assert sys.prefix in surgery.__file__
model = surgery.sample_model("fashion")
assert len(model.compare_targets().offloads) == len(surgery.target_names()) - 2
fitted = model.fit()
model.save("model.onnx"), fitted.drift().check()
assert "<svg" in fitted.to_html() and model.split().save("parts")
pathlib.Path("edit.py").write_text(fitted.to_script())
surgery.Workbench(fitted).wait()
"""


class Environment:
    def __init__(self, folder, *requirements, python=sys.executable):
        self.folder, self.bin = folder, folder / "environment" / "bin"
        subprocess.run([python, "-m", "venv", self.bin.parent], check=True)
        self.run("pip", "install", "--quiet", *requirements)

    def run(self, program, *words):
        # Importing onnxruntime-extensions, as another test does, turns off protobuf's C parser.
        variables = {k: v for k, v in os.environ.items() if not k.startswith("PROTOCOL_BUFFERS")}
        done = subprocess.run(
            [self.bin / program, *words],
            cwd=self.folder,
            env=variables,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
        return done.stdout

    def do_the_main_job(self):
        self.run("python", "-c", MAIN_JOB)
        self.run("python", "edit.py", "model.onnx", "fitted.onnx")
        assert "42 of 42" in self.run("surgery", "check", "fitted.onnx", "--target", "tidl-9.2")
        assert "identical" in self.run("surgery", "compare", "model.onnx", "fitted.onnx")


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", folder, ROOT]
    subprocess.run(build, check=True)
    return Environment(folder, *folder.glob("*.whl"))


def test_the_wheel_does_the_main_job(from_wheel):
    from_wheel.do_the_main_job()


def test_surgery_lab_serves_a_ready_notebook(from_wheel):
    home = from_wheel.folder / "home"
    folders = dict.fromkeys(("JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR"), str(home))
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"]
    command = [from_wheel.bin / "surgery", "lab", *options]
    with subprocess.Popen(command, cwd=from_wheel.folder, env=os.environ | folders) as server:
        try:
            while not (found := [p for p in home.glob("jpserver-*.json") if p.stat().st_size]):
                assert server.poll() is None
                time.sleep(0.2)
            info = json.loads(found[0].read_text())
            address = f"{info['url']}api/contents/surgery.ipynb?token={info['token']}"
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert b"surgery.Workbench(model)" in direct.open(address, timeout=60).read()
        finally:
            server.terminate()


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a git checkout")
def test_an_install_from_git_does_the_main_job(tmp_path):
    Environment(tmp_path, f"git+{ROOT.as_uri()}").do_the_main_job()


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a git checkout")
def test_make_demo_works_in_a_clone(tmp_path):
    subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path], check=True)
    subprocess.run(["make", "demo", f"PYTHON={sys.executable}"], cwd=tmp_path, check=True)
    assert "<svg" in (tmp_path / "build/demo/fitted.html").read_text("utf-8")


def test_the_lower_bounds_pass_the_tests(tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    bounds = [*project["dependencies"], *project["optional-dependencies"]["dask"]]
    oldest = [bound.replace(">=", "==") for bound in bounds]
    environment = Environment(tmp_path, ROOT, *oldest, "pytest", "hypothesis", "playwright")
    # Random nodes and custom operators are for today's runtime. Hostile sizes crash the oldest.
    left_out = ["rules/test_exactness.py", "rules/test_hostile_inputs.py", "drift/test_tasks.py"]
    ignored = [f"--ignore={ROOT / 'tests' / name}" for name in left_out]
    pytest_command = ["python", "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider"]
    environment.run(*pytest_command, ROOT / "tests", "-m", "not full", *ignored)
    environment.run(*pytest_command, ROOT / "tests/browser", "-k", "whole_job")


def test_a_model_fitted_for_tidl_9_runs_on_the_onnxruntime_of_its_sdk(fashion, tmp_path):
    """That is 1.14, which needs Python 3.10 or older. The oldest for Python 3.11 is 1.15."""
    python = os.environ.get("SURGERY_OLDER_PYTHON")
    runtime = "onnxruntime==1.14.1" if python else "onnxruntime==1.15.0"
    sdk = Environment(tmp_path, runtime, "numpy<2", python=python or sys.executable)
    fashion.to_opset(22).fit("tidl-9.2").save(tmp_path / "fitted.onnx")
    np.save(tmp_path / "x.npy", x := fashion.samples[0][None])
    program = """import numpy, onnxruntime
session = onnxruntime.InferenceSession("fitted.onnx", providers=["CPUExecutionProvider"])
numpy.save("y.npy", session.run(None, {"image": numpy.load("x.npy")})[0])"""
    sdk.run("python", "-c", program)
    [expected] = plain_session(fashion).run(None, {"image": x})
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, atol=1e-4)
