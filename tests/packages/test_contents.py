"""What the packages hold, without installing them."""

import os
import re
import subprocess

import pytest


def files(tree):
    return {str(path.relative_to(tree)) for path in tree.glob("usr/**/*") if path.is_symlink() or path.is_file()}


def test_only_one_package_has_slurms_names(unpacked):
    names = files(unpacked / "muster-slurm")
    assert {"usr/bin/sbatch", "usr/share/man/man1/srun.1.gz", "usr/share/zsh/vendor-completions/_squeue"} <= names
    assert os.readlink(unpacked / "muster-slurm/usr/bin/sbatch") == "muster"
    assert "\nConflicts: slurm-client\n" in (unpacked / "muster-slurm/DEBIAN/control").read_text()
    for package in ["muster", "muster-agent", "muster-controller"]:
        assert [name for name in files(unpacked / package) if "muster" not in name] == []


def test_lintian_finds_no_error(packages):
    # Only a release must have no run path, which the next test checks.
    options = ["--allow-root", "--suppress-tags", "custom-library-search-path"]
    subprocess.run(["lintian", *options, *packages.glob("*.deb")], check=True)


@pytest.mark.skipif(not os.environ.get("MUSTER_PACKAGES"), reason="a development build links RocksDB dynamically")
@pytest.mark.parametrize("program", ["muster", "muster-agent", "muster-controller"])
def test_a_release_needs_only_the_systems_libraries(unpacked, program):
    dynamic = subprocess.check_output(["readelf", "-d", unpacked / program / "usr/bin" / program], text=True)
    needed = set(re.findall(r"\(NEEDED\).*\[(lib[^.]*)", dynamic))
    assert "libc" in needed
    assert needed <= {"libc", "libm", "libdl", "libpthread", "librt", "libgcc_s", "libstdc++"}
    assert not re.search("RPATH|RUNPATH", dynamic)
