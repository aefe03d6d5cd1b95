#!/bin/sh
# Installs mobstream in a virtual environment, on a Python for which bytewax has wheels: 3.11 or
# 3.12. Where the machine has neither, uv downloads 3.12 into that environment's folder.
# It needs no root, and installs nothing anywhere else. docs/guides/deploy.md has the steps.
set -eu

# The release fixes which build of Python 3.12 is downloaded, and holds its checksum.
UV_RELEASE=0.14.0

usage() {
    cat >&2 <<END
usage: $0 [--service] [--empty] FOLDER [WHEEL]
  FOLDER     the virtual environment to make or to update
  WHEEL      what to install; by default the wheel beside this script, or the clone that it is in
  --service  use only a Python that the systemd unit's user can reach
  --empty    make the environment, and install only pip in it
Set PYTHON to choose the interpreter yourself.
END
    exit 2
}
say() { printf '%s\n' "$@" >&2; }
fail() { say "$@" && exit 1; }

# The unit hides the home and temporary folders, and its user owns nothing outside its data.
REACHABLE='
import os, sys
from pathlib import Path
hidden = set(map(Path, ["/home", "/root", "/run/user", "/tmp", "/var/tmp"]))
paths = sys.argv[1:] or [sys.executable, sys.base_prefix, os.__file__]
for path in [form for path in map(Path, paths) for form in (path.absolute(), path.resolve())]:
    for step in [path, *path.parents]:
        if step in hidden or step.is_dir() and not step.stat().st_mode & 0o001:
            sys.exit(1)
'

is_python3() { "$1" -c 'import sys, venv; sys.exit(sys.version_info < (3, 8))' 2>/dev/null; }
is_supported() {
    "$1" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 13))' 2>/dev/null
}
is_usable() { is_supported "$1" && { [ -z "$service" ] || "$1" -c "$REACHABLE"; }; }

# The usual names first, and then those that an earlier folder of PATH hides.
candidates() (
    names='python3 python3.12 python3.11 python'
    for name in $names; do command -v "$name" || true; done
    for name in $names; do
        printf '%s\n' "$PATH" | tr : '\n' | while read -r directory; do
            [ ! -x "$directory/$name" ] || printf '%s\n' "$directory/$name"
        done
    done
    printf '%s\n' "$folder"/python/cpython-3.12.*/bin/python3.12
    uv python find --system --no-project --no-python-downloads '>=3.11,<3.13' 2>/dev/null || true
)

# Prints the first candidate that passes the test named by $1, if any does.
first_python() {
    candidates | {
        found=
        while read -r candidate; do
            [ -n "$found" ] || ! "$1" "$candidate" </dev/null || found=$candidate
        done
        printf '%s' "$found"
    }
}

# Debian and Ubuntu ship Python without pip. Their signed package of it is only unpacked, with
# package lists of our own if the machine's are missing or out of date.
unpack_debian_pip() (
    command -v apt-get >/dev/null && mkdir -p "$scratch/apt/lists/partial" && cd "$scratch/apt" || exit
    say "This Python has no pip, so the package python3-pip-whl is unpacked in a temporary folder."
    set -- -qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o "APT::Sandbox::User=$(id -un)"
    apt-get -qq download python3-pip-whl 2>/dev/null ||
        { apt-get "$@" update >&2 && apt-get "$@" download python3-pip-whl >&2; } || exit
    dpkg-deb -x python3-pip-whl_*.deb . && printf '%s/pip' "$PWD"/usr/share/python-wheels/pip-*.whl
)

# Makes a virtual environment with pip, of the interpreter $1, in the folder $2.
make_venv() {
    if "$1" -c 'import ensurepip' 2>/dev/null; then
        "$1" -m venv "$2"
        return
    fi
    pip=$("$1" -c 'import pip; print(pip.__path__[0])' 2>/dev/null || unpack_debian_pip) ||
        fail "$1 has neither pip nor ensurepip, and pip could not be fetched." \
            "Install your system's package of them (on Debian, python3-venv), and try again."
    "$1" -m venv --without-pip "$2"
    "$2/bin/python" "$pip" install --quiet --ignore-installed pip ||
        fail "pip could not be installed. Check that this machine reaches a Python package index."
}

download_python() {
    say "mobstream needs Python 3.11 or 3.12, and found none${service:+ that the service can reach}." \
        "uv will download Python 3.12 into $folder/python."
    if ! uv=$(command -v uv); then
        other=$(first_python is_python3)
        [ -n "$other" ] || fail "There is no uv, and no Python 3 with which to fetch it." \
            "Install either (on Debian, apt-get install python3), and try again."
        make_venv "$other" "$scratch/uv"
        "$scratch/uv/bin/python" -m pip install --quiet --only-binary :all: "uv==$UV_RELEASE" ||
            fail "uv could not be installed. Check that this machine reaches a Python package index."
        uv=$scratch/uv/bin/uv
    fi
    # Not in uv's usual place, the home folder, which a service cannot read.
    UV_PYTHON_INSTALL_DIR=$folder/python UV_PYTHON_INSTALL_BIN=0 "$uv" python install --no-cache 3.12 ||
        fail "uv could not download Python 3.12. Do one of these, and try again:" \
            "  - let this machine reach the address above, through HTTPS_PROXY if need be;" \
            "  - set UV_PYTHON_INSTALL_MIRROR to a mirror of uv's Python builds;" \
            "  - install Python 3.11 or 3.12 in another way, and set PYTHON to its path."
    rm -f "$folder/python/.lock" # uv leaves it writable by all.
}

make_environment() {
    if [ -n "${PYTHON:-}" ]; then
        is_supported "$PYTHON" || fail "PYTHON=$PYTHON is not Python 3.11 or 3.12." \
            "Unset it, and one will be found or downloaded."
        is_usable "$PYTHON" || fail "The service cannot reach PYTHON=$PYTHON." \
            "Unset it, or name one that all users can read, outside the home and temporary folders."
    fi
    python=${PYTHON:-$(first_python is_usable)}
    if [ -z "$python" ]; then
        download_python
        python=$(first_python is_usable)
        [ -n "$python" ] || fail "The Python in $folder/python does not run on this machine."
    fi
    # venv would keep the links to an earlier interpreter.
    rm -f "$folder/bin/python" "$folder/bin/python3" "$folder"/bin/python3.*
    make_venv "$python" "$folder"
}

# An upgrade of the system can replace the interpreter under an environment that used to work.
is_ready() {
    is_usable "$folder/bin/python" && "$folder/bin/python" -c 'import pip' 2>/dev/null
}

refuse_a_folder_in_other_use() {
    if [ ! -e "$folder/pyvenv.cfg" ]; then
        for entry in "$folder"/*; do
            [ ! -e "$entry" ] || [ "$entry" = "$folder/python" ] ||
                fail "$folder holds other files. Name a new folder, or an empty one."
        done
    elif [ ! -e "$folder/bin/mobstream" ] && is_python3 "$folder/bin/python"; then
        is_supported "$folder/bin/python" ||
            fail "$folder is an environment of another Python than 3.11 or 3.12." \
                "Delete it, or name another folder."
    fi
}

# Sets `package` and `constraints`, from a clone or from the folder that `make wheel` fills.
find_package() {
    here=$(cd "$(dirname "$0")" && pwd)
    [ ! -e "$here/../deploy/install.sh" ] || [ -e "$here/constraints.txt" ] || here=${here%/*}
    constraints=$here/constraints.txt
    [ -e "$constraints" ] || fail "$constraints is missing. Copy it together with this script."
    if [ $# -eq 0 ] && [ -e "$here/pyproject.toml" ]; then
        package=$here
        return
    fi
    [ $# -eq 1 ] || set -- "$here"/mobstream-*.whl
    [ $# -eq 1 ] || fail "There are several wheels in $here. Name one after the folder."
    [ -f "$1" ] || fail "There is no wheel $1."
    package=$1
}

service='' empty=''
while :; do
    case ${1:-} in
    --service) service=yes ;;
    --empty) empty=yes ;;
    '' | -*) usage ;;
    *) break ;;
    esac
    shift
done
[ $# -le 2 ] || usage
case $1 in /*) folder=${1%/} ;; *) folder=$PWD/${1%/} ;; esac
shift
[ -n "$empty" ] || find_package "$@"
export PIP_DISABLE_PIP_VERSION_CHECK=1

if [ -n "$service" ]; then
    umask 022
    other=$(first_python is_python3)
    [ -z "$other" ] || "$other" -c "$REACHABLE" "$folder" ||
        fail "The service cannot reach $folder. Its unit expects /opt/mobstream."
fi
if ! is_ready; then
    refuse_a_folder_in_other_use
    mkdir -p "$folder"
    scratch=$(mktemp -d "$folder/.setup.XXXXXX") # /tmp may forbid running programs.
    trap 'rm -rf "$scratch"' EXIT
    trap 'exit 1' HUP INT TERM
    make_environment
fi
[ -z "$empty" ] || exit 0

say "Installing mobstream and its dependencies, with $("$folder/bin/python" --version)."
# pip would otherwise keep an installed wheel that has the same version number.
case $package in *.whl) "$folder/bin/python" -m pip install --quiet --force-reinstall --no-deps "$package" ;; esac
"$folder/bin/python" -m pip install --quiet --constraint "$constraints" "$package" ||
    fail "The installation failed. It needs a Python package index, and Linux with glibc on x86-64 or ARM64."
say "Installed $folder/bin/mobstream. To put it on this shell's PATH:" "  . '$folder/bin/activate'"
