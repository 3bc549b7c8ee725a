# shellcheck shell=bash
# Shared by the scripts, which source it from the top of the checkout.

# Installs those of the named Debian packages that are missing.
need_packages() {
    local package missing=() sudo=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ! command -v apt-get >/dev/null; then
        echo "note: this needs your system's equivalents of these Debian packages: $*" >&2
        return 0
    fi
    ((EUID == 0)) || sudo=(sudo)
    "${sudo[@]}" apt-get update -qq
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends "${missing[@]}"
} >&2

# What the harness and the tests' jobs run.
need_test_tools() {
    need_packages bubblewrap build-essential ca-certificates curl git iproute2 mount perl procps \
        e2fsprogs fakeroot fuse2fs git-lfs golang-go gradle maven default-jdk-headless openssh-client \
        python3 python3-venv ripgrep sqlite3 strace tmux uidmap util-linux vim
    # These often come from elsewhere, and Debian's packages would conflict with them.
    command -v npm >/dev/null || need_packages nodejs npm
    command -v chromium >/dev/null || need_packages chromium
    tests/tools/install >/dev/null
}

target_folder() {
    cargo metadata --format-version 1 --no-deps | grep -oP '"target_directory":"\K[^"]+'
}
