# Sourced by install-label and install-deploy, with $environment set. It makes a virtual environment that sees every
# package of the main one (PAAN_VENV, or .venv), so that torch is not installed twice, and whose own packages come first.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
main=${PAAN_VENV:-$root/.venv}
[ -x "$main/bin/python" ] || "$root/scripts/setup"

if [ "$environment" -ef "$main" ]; then
    echo "$environment is the main environment. Name another folder." >&2
    exit 1
fi
"$main/bin/python" -m venv --without-pip "$environment"
# .pth files run in the order of their names, and holoscan's needs a package of the main environment.
packages() { "$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }
"$main/bin/python" -c 'import sys; print(f"import site; site.addsitedir({sys.argv[1]!a})")' "$(packages "$main")" \
    > "$(packages "$environment")/00-main-environment.pth"

install() {
    "$environment/bin/python" -m pip install --quiet --disable-pip-version-check --no-warn-conflicts "$@"
}
