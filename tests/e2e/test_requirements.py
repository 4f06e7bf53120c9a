"""The file that `tune-resume requirements` prints, installed by pip and by uv from a server on 127.0.0.1."""

import functools
import http.server
import os
import shutil
import subprocess
import sys
import sysconfig
import threading

import pytest

from tests.lab import PROJECTS
from tests.projects.requirements.backend import write_wheel
from tests.synthetic import run, write
from tune_resume._environment.packages import installed

pytestmark = pytest.mark.install
PIP = [sys.executable, "-m", "pip", "--isolated", "--disable-pip-version-check"]


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def environment(folder):
    call(sys.executable, "-m", "venv", "--without-pip", folder)
    return folder / "bin/python"


def packages_in(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", list(map(str, folder.glob("lib/*/site-packages"))))
        return installed()


def project(folder):
    shutil.copytree(PROJECTS / "requirements", folder)
    (folder / "name.txt").write_text(folder.name)
    return folder


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=root)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield root, f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def printed(server, tmp_path_factory):
    """The requirements of an environment that pip has filled in every way. The index has look-alikes."""
    (root, host), home = server, tmp_path_factory.mktemp("home")
    for name in ("plain", "built", "tune_resume", "mine", "edited"):
        write_wheel(root / "index", name, "1.0")
    write_wheel(root / "index", "plain", "2.0")
    write_wheel(home / "builds", "built", "1.0+cpu")
    repository = project(root / "cloned")
    for step in ("init", "add .", "-c user.name=a -c user.email=a@a.test commit -m a", "update-server-info"):
        call("git", *step.split(), cwd=repository)
    wanted = [
        *("plain==1.0", "tune-resume", "built==1.0+cpu"),
        *(project(home / "mine"), "-e", project(home / "edited")),
        f"http://me:s3cret@{host}/{write_wheel(root, 'linked', '1.0').name}",
        f"git+http://me:s3cret@{host}/cloned/.git",
    ]
    sources = ["--no-index", "-f", f"http://{host}/index/", "-f", home / "builds"]
    call(*PIP, "--python", environment(home / "venv"), "install", *sources, *wanted)
    packages = packages_in(home / "venv")
    assert (len(packages), packages["built"].version) == (7, "1.0+cpu")
    write(
        home / "exp",
        [],
        packages={name: package.version for name, package in packages.items()},
        package_modules={name: package.modules for name, package in packages.items()},
        package_origins={name: package.origin for name, package in packages.items()},
    )
    with (home / "requirements.txt").open("w") as file:
        subprocess.run([sys.executable, "-m", "tune_resume", "requirements", home / "exp"], stdout=file)
    assert not any(secret in run("requirements", home / "exp") for secret in ("s3cret", str(home)))
    return home / "requirements.txt"


@pytest.mark.parametrize("tool", ["pip", "uv"])
@pytest.mark.promise
def test_the_file_installs_as_it_is_and_fetches_no_look_alike(server, printed, tmp_path, tool):
    python = environment(tmp_path / "venv")
    uv = shutil.which("uv", path=os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]))
    command = [*PIP, "--python", python, "install"] if tool == "pip" else [uv, "pip", "install", "-p", python]

    call(*command, "--no-index", "-f", f"http://{server[1]}/index/", "-r", printed)

    versions = {name: package.version for name, package in packages_in(tmp_path / "venv").items()}
    assert versions == dict.fromkeys(["built", "cloned", "linked", "plain"], "1.0")
