"""Drives a real JupyterLab in Chromium."""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--no-first-run"]
QUIET += ["--disable-component-update", "--disable-sync"]
SETTINGS = {
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/notebook-extension/tracker": {"windowingMode": "none"},
}
KERNEL = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
expect.set_options(timeout=60_000)


@contextlib.contextmanager
def chromium():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no Chromium was found on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@contextlib.contextmanager
def jupyter_lab(folder: Path):
    """Serve a folder on a free loopback port, with none of the user's own settings."""
    home, token = folder / ".jupyter", secrets.token_hex()
    for plugin, values in SETTINGS.items():
        path = home / "settings" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    folders = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    environment = os.environ | dict.fromkeys(folders, str(home))
    environment["JUPYTERLAB_SETTINGS_DIR"] = str(home / "settings")
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
        "--expose-app-in-browser",
        "--JupyterNotebookApp.expose_app_in_browser=True",
    ]
    options += [f"--IdentityProvider.token={token}", "--LabApp.extension_manager=readonly"]
    with (folder / "server.log").open("w") as log:
        command = [sys.executable, "-m", "jupyterlab", *options]
        server = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        for _ in range(600):
            if (found := list(home.glob("jpserver-*.json"))) and found[0].stat().st_size:
                break
            time.sleep(0.1)
        yield json.loads(found[0].read_text())["url"], token
    finally:
        server.terminate()
        server.wait(30)


def watched_page(browser, home):
    """Return a page, and a list that collects its errors and its requests to other hosts."""
    page, strays = browser.new_page(viewport={"width": 1280, "height": 1000}), []
    page.on("pageerror", lambda error: strays.append(str(error)))
    page.on("console", lambda message: message.type == "error" and strays.append(message.text))
    page.on("request", lambda r: r.url.startswith((home, "data:", "blob:")) or strays.append(r.url))
    return page, strays


class Notebook:
    def __init__(self, browser, server, path: Path, sources, route="doc/tree"):
        kernel = {"name": "python3", "display_name": "Python 3"}
        cells = [nbformat.v4.new_code_cell(source) for source in sources]
        nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), path)
        url, token = server
        self.folder = path.parent
        self.page, self.strays = watched_page(browser, url)
        self._address = f"{url}{route}/{path.name}?token={token}"
        self.open()

    def open(self):
        self.page.goto(self._address)
        self.page.wait_for_function(f"{KERNEL}?.connectionStatus === 'connected'", timeout=60_000)
        self.page.evaluate(f"async () => {{ await {KERNEL}.info }}")

    def command(self, name, **arguments):
        script = "async ([n, a]) => { await window.jupyterapp.commands.execute(n, a) }"
        self.page.evaluate(script, [name, arguments])

    def execute(self, code):
        """Run code in the kernel, as another cell would."""
        script = f"async (code) => (await {KERNEL}.requestExecute({{code}}).done).content"
        reply = self.page.evaluate(script, code)
        assert reply["status"] == "ok", reply

    def run_all(self):
        self.command("notebook:run-all-cells")

    def output(self, cell):
        return self.page.locator(".jp-CodeCell").nth(cell).locator(".jp-OutputArea")
