"""Find the programs that the testbed runs, and install each the first time it is needed.

Kubernetes tools come from conda-forge into a cache folder and need no root. Only their x86_64 builds are
used, so on Arm they run under qemu. So do the newest PostgreSQL and Oracle's MySQL. Servers that their makers
publish on PyPI or npm go into the cache too, at the versions in pinned/. Everything else comes from apt.

    python -m tests.testbed.provision [NAME...]    # install ahead of time, and print the paths
"""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from tests.testbed.process import run_setup

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fixpoint-testbed"
IS_X86 = platform.machine() == "x86_64"
PINNED = Path(__file__).with_name("pinned")

CONDA_PACKAGES = {
    "kube-apiserver": "kubernetes-server=1.34",
    "kube-controller-manager": "kubernetes-server=1.34",
    "kube-scheduler": "kubernetes-server=1.34",
    "kube-proxy": "kubernetes-server=1.34",
    "kubelet": "kubernetes-server=1.34",
    "kubectl": "kubernetes-client=1.34",
    "helm": "kubernetes-helm=4",
    "kustomize": "kustomize=5",
    "kind": "kubernetes-kind=0.31",
    "actionlint": "actionlint",
    "vault": "vault=2.0",
    # etcd is on the path of every write, so Arm takes apt's native build.
    **({"etcd": "etcd=3"} if IS_X86 else {}),
}
# These do not run as root, and no other account can reach root's cache.
DATABASES = Path("/var/cache/fixpoint-testbed") if os.geteuid() == 0 else CACHE / "conda"
APT_PACKAGES = {
    "etcd": "etcd-server",
    "qemu-x86_64-static": "qemu-user-static",
    "postgres": "postgresql",
    "initdb": "postgresql",
    "psql": "postgresql",
    "pg_dump": "postgresql",
    "pgbouncer": "pgbouncer",
    "mariadbd": "mariadb-server",
    "mariadb-install-db": "mariadb-server",
    "mariadb": "mariadb-server",
    "mariadb-dump": "mariadb-server",
    "rabbitmq-server": "rabbitmq-server",
    "epmd": "rabbitmq-server",
    "prometheus-alertmanager": "prometheus-alertmanager",
    "promtool": "prometheus",
    "lua5.1": "lua5.1",
    "curl": "curl",
    "buildah": "buildah",
    "mmdebstrap": "mmdebstrap",
    "containerd": "containerd",
    "ctr": "containerd",
    "runc": "runc",
    "host-local": "containernetworking-plugins",
    "catatonit": "catatonit",
    "nft": "nftables",
    "ip": "iproute2",
    "mount": "mount",
    "unshare": "util-linux",
    "nsenter": "util-linux",
    "git": "git",
    "node": "nodejs",
    "npm": "npm",
}
SYSTEM_SERVICES = {
    "etcd-server": ["etcd"],
    "postgresql": ["postgresql"],
    "pgbouncer": ["pgbouncer"],
    "prometheus": ["prometheus"],
    "mariadb-server": ["mariadb"],
    "rabbitmq-server": ["rabbitmq-server", "epmd.socket", "epmd"],
    "prometheus-alertmanager": ["prometheus-alertmanager"],
    "containerd": ["containerd"],
}

# Go's vector and AES code is slower under qemu than its portable code.
EMULATION_WRAPPER = """#!/bin/sh
export GOGC="${{GOGC:-800}}" GODEBUG=cpu.aes=off,cpu.avx2=off,cpu.avx=off,cpu.pclmulqdq=off
exec {command} "$@"
"""


class ProvisionError(RuntimeError):
    pass


def program(name: str) -> Path:
    """The path of a program that can be run directly, installed now if it is missing."""
    if found := _find(name):
        return found
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / "install.lock", is_singleton=True):
        if not _find(name):
            if name in CONDA_PACKAGES:
                _install_from_conda(name)
            else:
                _install_from_apt(name)
    if found := _find(name):
        return found
    raise ProvisionError(f"{name} is still missing after installing its package. Put it on PATH.")


def database_program(package: str, name: str) -> Path:
    """A program of a conda-forge package, whatever else of that name is installed."""
    prefix = DATABASES / package.replace("=", "-")
    # PostgreSQL's programs start each other, and look beside the name that they were called by.
    folder = prefix / ("bin" if IS_X86 else "emulated")
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / "install.lock", is_singleton=True):
        if not (prefix / "bin" / name).exists():
            _fetch_from_conda(name, package, prefix)
        if not (folder / name).exists():
            folder.mkdir(exist_ok=True)
            _write_wrapper(folder / name, prefix)
    return folder / name


def pinned_python(requirements: Path = PINNED / "requirements.txt") -> Path:
    """A Python that has servers from PyPI. Their dependencies stay out of Fixpoint's environment."""
    uv = Path(sys.executable).with_name("uv")
    folder = _install_pinned(
        [requirements],
        [uv, "venv", "--clear", "--python", sys.executable, "venv"],
        [uv, "pip", "sync", "--python", "venv", requirements.name],
    )
    return folder / "venv" / "bin" / "python"


def pinned_node_script(name: str) -> Path:
    """A program of the servers from npm, to be run with `node`."""
    install = [program("npm"), "ci", "--ignore-scripts", "--no-audit", "--no-fund"]
    folder = _install_pinned([PINNED / "package.json", PINNED / "package-lock.json"], install)
    return folder / "node_modules" / ".bin" / name


def _install_pinned(files: list[Path], *commands: list[object]) -> Path:
    """Runs the commands beside copies of the files, once for each version of those."""
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    folder = CACHE / "pinned" / digest[:16]
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "install.lock"):
        if (folder / "installed").exists():
            return folder
        print(f"Installing the servers of {files[0]} into {folder}", file=sys.stderr)
        for file in files:
            shutil.copy(file, folder)
        try:
            for command in commands:
                run_setup(command, folder)
        except RuntimeError as error:
            raise ProvisionError(f"Could not install the servers of {files[0]}: {error}") from error
        (folder / "installed").touch()
    return folder


def _find(name: str) -> Path | None:
    folders = [
        os.environ.get("KUBEBUILDER_ASSETS"),
        "/usr/lib/rabbitmq/bin",  # the rabbitmq-server on PATH insists on the system account
        os.environ.get("PATH"),
        CACHE / "bin",
        "/usr/sbin",
        "/usr/lib/cni",
        *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True),
    ]
    found = shutil.which(name, path=os.pathsep.join(str(folder) for folder in folders if folder))
    return Path(found) if found else None


def _install_from_conda(name: str) -> None:
    package = CONDA_PACKAGES[name]
    if sys.platform != "linux":
        raise ProvisionError(f"{name} is fetched on Linux only. Put it on PATH or in KUBEBUILDER_ASSETS.")
    prefix = CACHE / "conda" / package.partition("=")[0]
    entry, binary = CACHE / "bin" / name, prefix / "bin" / name
    if not binary.exists():
        _fetch_from_conda(name, package, prefix)
    entry.parent.mkdir(exist_ok=True)
    entry.unlink(missing_ok=True)
    if IS_X86:
        entry.symlink_to(binary)
    else:
        _write_wrapper(entry, prefix)


def _write_wrapper(entry: Path, prefix: Path) -> None:
    sysroot, binary = prefix / "x86_64-conda-linux-gnu" / "sysroot", prefix / "bin" / entry.name
    command = shlex.join(map(str, [program("qemu-x86_64-static"), "-L", sysroot, "-0", entry, binary]))
    entry.write_text(EMULATION_WRAPPER.format(command=command))
    entry.chmod(0o755)


def _fetch_from_conda(name: str, package: str, prefix: Path) -> None:
    print(f"Fetching {package} from conda-forge into {CACHE}", file=sys.stderr)
    packages = [package] if IS_X86 else [package, "sysroot_linux-64=2.28"]
    installer = Path(__file__).with_name("conda.py")
    fetch = subprocess.run(
        [sys.executable, "-P", installer, prefix, CACHE / "packages", *packages],
        capture_output=True,
        text=True,
    )
    if fetch.returncode:
        raise ProvisionError(
            f"Could not fetch {package} from conda-forge: {fetch.stderr.strip()}\n"
            f"Check the network, or put {name} on PATH or in KUBEBUILDER_ASSETS."
        )


def _install_from_apt(name: str) -> None:
    package = APT_PACKAGES[name]
    if not shutil.which("apt-get") or not (os.geteuid() == 0 or shutil.which("sudo")):
        raise ProvisionError(
            f"{name} is missing, and installing it takes apt-get and root or sudo. "
            f"Install it (Debian's package is {package}) and run this again."
        )
    print(f"Installing {package} with apt", file=sys.stderr)
    apt = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-o", "DPkg::Lock::Timeout=300"]
    try:
        _as_root(*apt, "update", check=False)  # one dead source should not stop the install
        with _services_held_back():
            _as_root(*apt, "install", "--yes", "--no-install-recommends", package)
    except subprocess.CalledProcessError as error:
        raise ProvisionError(
            f"Could not install {package}:\n{error.stdout[-2000:]}\n"
            f"Run `sudo apt-get install {package}`, or put {name} on PATH."
        ) from error
    if shutil.which("systemctl"):
        for service in SYSTEM_SERVICES.get(package, []):
            _as_root("systemctl", "disable", service, check=False)


@contextmanager
def _services_held_back() -> Iterator[None]:
    """Debian starts a server as it installs it, unless this policy script says no."""
    policy = "/usr/sbin/policy-rc.d"
    if Path(policy).exists():
        yield
        return
    _as_root("sh", "-c", f"printf '#!/bin/sh\\nexit 101\\n' > {policy} && chmod 755 {policy}")
    try:
        yield
    finally:
        _as_root("rm", policy)


def _as_root(*command: str, check: bool = True) -> None:
    sudo = [] if os.geteuid() == 0 else ["sudo"]
    subprocess.run(
        [*sudo, *command], check=check, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )


if __name__ == "__main__":
    known = CONDA_PACKAGES | APT_PACKAGES
    everything = [name for name in known if not (IS_X86 and name.startswith("qemu"))]
    for wanted in sys.argv[1:] or everything:
        if wanted not in known:
            sys.exit(f"Unknown program {wanted}. Choose from: {', '.join(known)}")
        try:
            print(program(wanted))
        except ProvisionError as problem:
            sys.exit(str(problem))
