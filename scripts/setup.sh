# Sourced by the scripts beside it. Each step does nothing when its work is already done.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
VENV=$ROOT/.venv
PYTHON=python$(<"$ROOT/.python-version")
RTSP_PACKAGES=(python3-gi gir1.2-gst-rtsp-server-1.0 gstreamer1.0-plugins-base gstreamer1.0-plugins-good)

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

install_packages() {
    local package missing=()
    for package in "$@"; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ! command -v apt-get >/dev/null; then
        echo "This is not Debian or Ubuntu, so install the equivalents of these yourself: ${missing[*]}" >&2
        return 0
    fi
    echo "Installing with apt: ${missing[*]}" >&2
    as_root apt-get update -qq >&2
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >&2
    # Debian starts a server as it installs it. Only the program is wanted; one that was there before is left alone.
    for package in "${missing[@]}"; do
        if [[ -e /etc/init.d/$package ]]; then
            as_root /usr/sbin/update-rc.d "$package" disable >&2
            as_root /usr/sbin/service "$package" stop >&2
        fi
    done
}

# Installs this checkout into .venv, with the extras given as "[a,b]", and puts it on PATH.
install_project() {
    local extras=${1:-}
    local stamp=$VENV/installed$extras.toml
    if [[ -e $VENV/pyvenv.cfg && ! -d $VENV/lib/$PYTHON ]]; then
        echo "$VENV is not for $PYTHON. Delete it, and run this again." >&2
        exit 1
    fi
    if ! cmp -s "$ROOT/pyproject.toml" "$stamp"; then
        if [[ ! -x $VENV/bin/pip ]]; then
            command -v "$PYTHON" >/dev/null || { echo "edgegmm needs $PYTHON on PATH" >&2 && exit 1; }
            "$PYTHON" -c 'import ensurepip' 2>/dev/null || install_packages "$PYTHON-venv"
            "$PYTHON" -m venv "$VENV"
        fi
        echo "Installing edgegmm$extras into $VENV" >&2
        "$VENV/bin/pip" install --quiet --prefer-binary --editable "$ROOT$extras" >&2
        cp "$ROOT/pyproject.toml" "$stamp"
    fi
    export PATH=$VENV/bin:$PATH:/usr/sbin
}
