# Sourced by the scripts that install or lock. uv links files from its cache, so environments share one copy of torch.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
main=${PAAN_VENV:-$root/.venv}
locks=${PAAN_LOCKS:-$root/scripts/locks}
python_version=$(tr -d '[:space:]' <"$root/.python-version")
deploy_python_version=3.13  # the newest that the MONAI Deploy App SDK supports

fail() {
    echo "$1" >&2
    exit 1
}

# at_least VERSION PYTHON: whether that interpreter runs, and has that version or a later one.
at_least() {
    "$2" -c "import sys; sys.exit(sys.version_info < (${1/./, }))" 2>/dev/null
}

# Print PYTHON, or else the interpreter that .python-version names, or else a python3 that is as new.
find_python() {
    local candidate candidates=("python$python_version" python3)
    [ -z "${PYTHON:-}" ] || candidates=("$PYTHON")
    for candidate in "${candidates[@]}"; do
        if at_least "$python_version" "$candidate"; then
            echo "$candidate"
            return
        fi
    done
    fail "Python $python_version is needed (tried ${candidates[*]}). Install it, or set PYTHON to its path."
}

# use FOLDER [VERSION]: make a virtual environment with uv in it, unless it is there. `uv` and `install` then act on it.
use() {
    local python version=${2:-$python_version}
    environment=$1
    if [ ! -x "$environment/bin/python" ]; then
        python=$(find_python) || exit 1
        "$python" -m venv "$environment"
    fi
    at_least "$version" "$environment/bin/python" ||
        fail "$environment has a Python older than $version. Delete that folder, and run this again."
    [ -x "$environment/bin/uv" ] || "$environment/bin/python" -m pip install --disable-pip-version-check \
        --ignore-installed "$(grep '^uv==' "$root/scripts/locks/main.txt")"
}

# use_apart FOLDER [VERSION]: the same, for packages that would change the main environment.
use_apart() {
    [ ! "$1" -ef "$main" ] || fail "$1 is the main environment. Name another folder."
    use "$@"
}

uv() {
    UV_PYTHON=$environment/bin/python "$environment/bin/uv" "$@"
}

# install LOCK REQUIREMENT...: at the lock's versions, which also hold for uv and for the tools that build packages.
install() {
    uv pip install --constraints "$locks/$1.txt" --build-constraints "$locks/$1.txt" uv "${@:2}"
}
