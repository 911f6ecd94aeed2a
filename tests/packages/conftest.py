"""The packages are those in $MUSTER_PACKAGES, or else are made from the programs in $MUSTER_BIN_DIR."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from machines import Lab, own_cgroup

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def scratch(tmp_path_factory):
    """For what is too large to leave behind."""
    path = tmp_path_factory.mktemp("scratch")
    yield path
    shutil.rmtree(path)


@pytest.fixture(scope="session")
def packages(scratch):
    if given := os.environ.get("MUSTER_PACKAGES"):
        return Path(given).resolve()
    programs = os.environ.get("MUSTER_BIN_DIR", ROOT / "target/debug")
    subprocess.run([ROOT / "scripts/package", programs, scratch / "packages"], check=True)
    return scratch / "packages"


@pytest.fixture(scope="session")
def unpacked(packages, scratch):
    """A directory for each Debian package, by its name."""
    (scratch / "unpacked").mkdir()
    for deb in packages.glob("*.deb"):
        subprocess.run(["dpkg-deb", "--raw-extract", deb, scratch / "unpacked" / deb.name.split("_")[0]], check=True)
    return scratch / "unpacked"


@pytest.fixture(scope="session")
def newer(unpacked, scratch):
    """The same packages at a higher version."""
    (scratch / "newer").mkdir()
    for tree in unpacked.iterdir():
        control = tree / "DEBIAN/control"
        control.write_text(re.sub(r"(?m)^Version: .*", r"\g<0>+newer", control.read_text()))
        subprocess.run(["dpkg-deb", "--root-owner-group", "-Znone", "--build", tree, scratch / "newer"], check=True)
    return scratch / "newer"


@pytest.fixture(scope="module")
def lab(request, packages, unpacked, scratch):
    if os.geteuid() != 0 or not own_cgroup() or subprocess.run(["unshare", "--pid", "--net", "true"]).returncode:
        cause = "its hosts need root, namespaces and cgroup v2"
        with request.config.pluginmanager.get_plugin("capturemanager").global_and_fixture_disabled():
            print(f"\nskipped: {request.path.name}: {cause}")
        pytest.skip(cause)
    # A development build finds RocksDB by its run path.
    dynamic = subprocess.check_output(["readelf", "-d", unpacked / "muster-controller/usr/bin/muster-controller"])
    libraries = [Path(path.decode()) for path in re.findall(rb"runpath: \[(.*)]", dynamic)]
    lab = Lab([packages, scratch, *libraries])
    yield lab
    lab.close()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and "lab" in item.funcargs:
        report.sections.append(("journals", item.funcargs["lab"].logs()))
    return report
