"""The spec in the tarball, as far as Debian's rpm can try it."""

import subprocess

import pytest


@pytest.fixture(scope="module")
def rpms(packages, scratch):
    (tarball,) = packages.glob("*.tar.gz")
    definitions = ["--define", f"_topdir {scratch}/rpm", "--define", "_binary_payload w0.ufdio"]
    subprocess.run(["rpmbuild", "--quiet", "-tb", *definitions, tarball], check=True)
    return {query(path, "--queryformat", "%{name}"): path for path in scratch.glob("rpm/RPMS/*/*.rpm")}


def query(rpm, *options):
    return subprocess.check_output(["rpm", "--query", "--package", *options, rpm], text=True)


def test_they_have_the_programs_of_the_debian_packages(rpms, unpacked):
    assert rpms.keys() == {tree.name for tree in unpacked.iterdir()}
    for name, rpm in rpms.items():
        programs = {f"/usr/bin/{path.name}" for path in (unpacked / name / "usr/bin").iterdir()}
        assert {path for path in query(rpm, "--list").split() if path.startswith("/usr/bin")} == programs
    assert "slurm" in query(rpms["muster-slurm"], "--conflicts").split()
    assert "libc.so.6" in query(rpms["muster-agent"], "--requires")


def test_they_are_installed_run_and_removed(rpms, lab):
    lab.boot("spare")
    host, files = lab["spare"], " ".join(map(str, rpms.values()))
    # Debian's rpm knows of no other package.
    host.run(f"rpm --install --nodeps {files}; umask 077; muster init --start")
    host.run("until muster status --check; do sleep 0.2; done")
    before = host.show("muster-controller", "InvocationID")
    host.run(f"rpm --reinstall --nodeps {files}; squeue; systemctl is-enabled muster-controller")
    assert host.show("muster-controller", "InvocationID") == before

    host.run(f"rpm --erase {' '.join(rpms)}")
    assert not host.succeeds("pgrep muster")
    assert host.run("find /usr/{bin,lib/systemd,share} /etc/systemd -maxdepth 3 -name 'muster*'") == ""
