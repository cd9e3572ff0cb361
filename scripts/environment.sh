# Sourced by the scripts that install or lock. uv links files from its cache, so environments share one copy of torch.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
main=${PAAN_VENV:-$root/.venv}
locks=${PAAN_LOCKS:-$root/scripts/locks}

# use FOLDER: make a virtual environment with uv in it, unless it is there. `uv` and `install` then act on that one.
use() {
    environment=$1
    [ -x "$environment/bin/python" ] || "${PYTHON:-python3}" -m venv "$environment"
    [ -x "$environment/bin/uv" ] || "$environment/bin/python" -m pip install --disable-pip-version-check \
        --ignore-installed "$(grep '^uv==' "$root/scripts/locks/main.txt")"
}

# use_apart FOLDER: the same, for packages that would change the main environment.
use_apart() {
    if [ "$1" -ef "$main" ]; then
        echo "$1 is the main environment. Name another folder." >&2
        exit 1
    fi
    use "$1"
}

uv() {
    UV_PYTHON=$environment/bin/python "$environment/bin/uv" "$@"
}

# install LOCK REQUIREMENT...: at the lock's versions, which also hold for uv and for the tools that build packages.
install() {
    uv pip install --constraints "$locks/$1.txt" --build-constraints "$locks/$1.txt" uv "${@:2}"
}
