"""What `make package` leaves in dist/, installed and used outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
CONSUMER = Path(__file__).with_name("consumer")
BAG_AND_PRODUCT = [4, 6, 21, 43, 65, -87]
MAIN_JOB = """
import membound
table = membound.open("t.npy")
print(*table.bag([0, 1]), *table.convert("i8").pack().gemv([1, 10]))
"""
ON_A_GPU = """
import membound
try:
    print(membound.open("t.npy").to("cuda"))
except RuntimeError as error:
    print(error)
"""


def run(*command, succeeds=True, input=None, **variables):
    """Returns all that a command printed. It sees nothing of the checkout's build."""
    environment = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "MEMBOUND")}
    done = subprocess.run(
        list(map(str, command)),
        env=environment | {name: str(value) for name, value in variables.items()},
        input=input,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )
    assert (done.returncode == 0) == succeeds, done.stdout
    return done.stdout


def numbers(text):
    return [float(word) for word in text.split()]


def artifact(pattern):
    found = list((ROOT / "dist").glob(pattern))
    assert len(found) == 1, f"dist/ should hold one {pattern}: run `make package`"
    return found[0]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("t.npy", np.float32([[1, 2], [3, 4], [5, 6], [-7, -8]]))


def check_back_end(said):
    """`said` is what a package says about CUDA. Any back end that was built must have loaded."""
    if (ROOT / "build" / "backends" / "cuda" / "kernels" / "kernels.fatbin").exists():
        assert "cuda:0" in said or "NVIDIA driver" in said or "CUDA could not" in said


def check_command(command):
    check_back_end(run(command, "info", "--json"))
    assert numbers(run(command, "bag", "t.npy", "--ids", "-", input="0 1")) == BAG_AND_PRODUCT[:2]
    maps = run(command, "profile", "--allocations", "cat", "/proc/self/maps")
    assert "libmembound-allocations.so" in maps
    np.save("integers.npy", np.int8([[1, 2], [3, -4]]))
    on_dpus = ("--x", "-", "--x-format", "i8", "--device", "dpu-model", "-o", "y.npy")
    run(command, "gemv", "integers.npy", *on_dpus, input="5 6")
    assert np.load("y.npy").ravel().tolist() == [17, -9]


def check_pip_install(requirement):
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    run(sys.executable, "-m", "pip", "--python", "env/bin/python", "install", requirement)
    assert numbers(run("env/bin/python", "-c", MAIN_JOB)) == BAG_AND_PRODUCT
    check_back_end(run("env/bin/python", "-c", ON_A_GPU))
    check_command("env/bin/membound")


def test_the_wheel():
    check_pip_install(artifact("*-cp311-abi3-manylinux*.whl"))
    run("cc", "-Ienv/include", "-fsyntax-only", "-xc", "-", input="#include <membound/accessors.h>")


def test_the_command_when_the_wheel_is_installed_elsewhere():
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", "site", artifact("*.whl"))
    assert "membound" in run("site/bin/membound", "--version", PYTHONPATH="site")


def test_pip_install_from_git():
    if not (ROOT / ".git").exists():
        pytest.skip("this copy of the source is no git repository")
    check_pip_install(f"git+file://{ROOT}")


@pytest.fixture
def unpacked_wheel():
    with zipfile.ZipFile(artifact("*.whl")) as wheel:
        wheel.extractall("site")
    return Path("site").resolve()


def test_what_the_wheel_holds(unpacked_wheel):
    names = {path.name for path in unpacked_wheel.rglob("*")}
    assert {"py.typed", "_core.pyi", "LICENSE", "LICENSE.jansson", "LICENSE.elfutils"} <= names
    assert not any("gomp" in name for name in names)
    for program in ("membound/_core.abi3.so", "membound_command/membound"):
        (jansson,) = (line for line in run("ldd", f"site/{program}").split("\n") if "jans" in line)
        assert str(unpacked_wheel) in jansson


@pytest.mark.parametrize("imports", ["torch, membound", "membound, torch"])
def test_the_wheel_shares_pytorchs_threads(unpacked_wheel, imports):
    program = f"""
import os, {imports}
torch.set_num_threads(3)
membound.set_threads(3)
values = torch.ones(4096, 1024)
threads = set(os.listdir("/proc/self/task"))
assert membound.Table(values).gemv(values[:8]).eq(1024).all()
assert set(os.listdir("/proc/self/task")) == threads
print(len({{line.split()[-1] for line in open("/proc/self/maps") if "libgomp" in line}}))
"""
    assert numbers(run(sys.executable, "-c", program, PYTHONPATH=unpacked_wheel)) == [1]


def test_the_wheel_without_libgomp(unpacked_wheel):
    patchelf = Path(sys.executable).with_name("patchelf")
    extension = unpacked_wheel / "membound" / "_core.abi3.so"
    run(patchelf, "--replace-needed", "libgomp.so.1", "libgomp.so.absent", extension)
    said = run(sys.executable, "-c", "import membound", succeeds=False, PYTHONPATH=unpacked_wheel)
    assert "apt-get install libgomp1" in said


def test_a_source_build_without_jansson():
    # Searches for headers and libraries are sent to an empty folder.
    hidden = f"-DCMAKE_FIND_ROOT_PATH={Path.cwd()} -DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"
    pip = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation"]
    said = run(*pip, artifact("membound-*[0-9].[0-9].tar.gz"), succeeds=False, CMAKE_ARGS=hidden)
    assert "apt-get install libjansson-dev" in said
    assert "Building C object" not in said


def check_installed_tree(prefix):
    check_command(prefix / "bin" / "membound")
    for page in ("man/man1/membound.1", "bash-completion/completions/membound"):
        assert "gather" in (prefix / "share" / page).read_text()

    shutil.copytree(CONSUMER, "consumer")
    run("cmake", "-S", "consumer", "-B", "built", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "built")
    assert numbers(run("built/consumer", "t.npy")) == BAG_AND_PRODUCT

    (pkgconfig,) = prefix.rglob("pkgconfig")
    shared = run("pkg-config", "--cflags", "--libs", "membound", PKG_CONFIG_PATH=pkgconfig)
    run("cc", "consumer/consumer.c", *shared.split(), "-o", "shared")
    assert numbers(run("./shared", "t.npy", LD_LIBRARY_PATH=pkgconfig.parent)) == BAG_AND_PRODUCT

    # The MPI library is there, and loads with no MPI.
    flags = run("pkg-config", "--cflags", "--libs", "membound-mpi", PKG_CONFIG_PATH=pkgconfig)
    Path("ranks.c").write_text("#include <membound/mpi.h>\nint main(void) { mbd_mpi_leave(0); }")
    run("cc", "ranks.c", *flags.split(), "-o", "ranks")
    assert "libmpi" not in run("ldd", "./ranks", LD_LIBRARY_PATH=pkgconfig.parent)
    run("./ranks", LD_LIBRARY_PATH=pkgconfig.parent)

    static = run("pkg-config", "--cflags", "--libs", "--static", pkgconfig / "membound.pc")
    static = static.replace("-lmembound", "-l:libmembound.a")
    run("cc", "consumer/consumer.c", *static.split(), "-o", "static")
    assert numbers(run("./static", "t.npy")) == BAG_AND_PRODUCT


def test_the_tarball():
    run("tar", "xf", artifact("*-linux-*.tar.gz"))
    (prefix,) = Path.cwd().glob("membound-*")
    check_installed_tree(prefix)

    options = (f"-DCMAKE_PREFIX_PATH={prefix}", "-DLAYOUT=pos soa count; * aos")
    run("cmake", "-S", CONSUMER.parents[2] / "examples/nbody", "-B", "nbody", "-GNinja", *options)
    run("cmake", "--build", "nbody")
    assert "kinetic energy 1.748" in run("nbody/nbody", "203", "2")
    assert "bodies.pos.x" in run(prefix / "bin" / "membound", "report", "layout.trace")


def test_the_deb():
    if not shutil.which("dpkg-shlibdeps"):
        pytest.skip("a .deb is made only where Debian's tools are")
    depends = run("dpkg-deb", "--field", artifact("*.deb"), "Depends")
    assert "libjansson4" in depends and "libgomp1" in depends
    run("dpkg-deb", "--extract", artifact("*.deb"), "root")
    check_installed_tree(Path("root/usr").resolve())
