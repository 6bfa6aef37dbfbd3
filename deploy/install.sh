#!/bin/sh
# Installs, upgrades, rolls back or removes motord on Debian or Raspberry Pi OS. Idempotent.
#
# Each run builds a new release under /opt/motord and activates it only after it has validated the
# existing config. If the activation fails or is interrupted, the old release is restored. The
# config and the state are never modified.
set -eu
umask 022

python_version=3.14
usage="usage: sudo $0 [--python PATH] [--root DIR] [WHEEL | --rollback | --uninstall [--keep-topics]]
  WHEEL          install this wheel instead of the checkout or archive that contains this script
  --rollback     switch to the previous release
  --uninstall    remove motord and its retained MQTT topics, but not its config or state
  --keep-topics  with --uninstall, do not contact the broker
  --python PATH  use this Python $python_version (default: \$PYTHON, the archive's, or a search)
  --root DIR     write every file under DIR, and do not modify the running system"
python_help="Use the offline archive, which includes Python, or install Python with micromamba:
  sudo micromamba create --yes --prefix /opt/motord/python -c conda-forge python=$python_version
Select another interpreter with --python PATH. See docs/install.md."

exit_with_error() {
    echo "install.sh: $1" >&2
    exit 2
}

source_directory=$(cd "$(dirname "$0")/.." && pwd)
# Exists only in the offline archive, which installs without a package index.
wheel_directory=$source_directory/wheels
action=install
keep_topics=
package=
root=
python=${PYTHON-}
while [ $# -gt 0 ]; do
    case $1 in
        -h | --help) echo "$usage"; exit ;;
        --rollback | --uninstall) action=${1#--} ;;
        --keep-topics) keep_topics=yes ;;
        --python)
            [ -n "${2-}" ] || exit_with_error "--python requires the path of an interpreter"
            python=$2
            shift ;;
        --root)
            [ -d "${2-}" ] || exit_with_error "--root requires an existing directory"
            root=$(cd "$2" && pwd)
            shift ;;
        *.whl)
            [ -f "$1" ] || exit_with_error "$1: no such file"
            package=$(realpath "$1") ;;
        *) exit_with_error "$1 is neither an option nor a wheel; see --help" ;;
    esac
    shift
done
install_directory=$root/opt/motord
config=$root/etc/motord/motord.toml
unit=$root/etc/systemd/system/motord.service

# Prints the real path of interpreter $1. See check_python.py for the exit status.
check_python() {
    "$1" -I "$source_directory/deploy/check_python.py" "$python_version" "$install_directory"
}

find_python() (
    IFS=:
    for directory in "$install_directory/python/bin" $PATH; do
        candidate=$directory/python$python_version
        if [ -x "$candidate" ] && resolved_path=$(check_python "$candidate"); then
            echo "$resolved_path"
            return
        fi
    done
    return 1
)

has_systemd() {
    [ -z "$root" ] && [ -d /run/systemd/system ]
}

lock_installation() {
    exec 9>"$install_directory/.lock"
    flock --nonblock 9 || exit_with_error "another installation is running"
}

# Prints the target of link $1, such as releases/NAME, or nothing if it does not exist.
read_link() {
    readlink "$install_directory/$1" || true
}

# Atomically points link $1 at $2, or removes the link if $2 is empty.
write_link() {
    if [ -z "$2" ]; then
        rm -f "$install_directory/$1"
    else
        ln -sfn "$2" "$install_directory/$1.new"
        mv -T "$install_directory/$1.new" "$install_directory/$1"
    fi
}

# Succeeds if a process runs release $1. A console script puts its interpreter's path in argv.
is_release_in_use() {
    # The pattern is on standard input, so that grep does not match its own command line.
    # shellcheck disable=SC2062
    printf '%s/bin/python' "$install_directory/$1" | grep -qsF --file=- -- /proc/[0-9]*/cmdline
}

remove_unused_releases() {
    for directory in "$install_directory"/releases/*; do
        name=releases/${directory##*/}
        case $name in
            "$(read_link current)" | "$(read_link previous)") ;;
            *) is_release_in_use "$name" || rm -rf "$directory" ;;
        esac
    done
}

# Makes $1 the current release and $2 the previous one, and installs the unit of $1.
select_release() {
    write_link previous "$2"
    write_link current "$1"
    if [ -f "$install_directory/$1/motord.service" ]; then
        install -D -m 644 "$install_directory/$1/motord.service" "$unit.new"
        mv "$unit.new" "$unit"
    fi
    ! has_systemd || systemctl daemon-reload
}

# Selects releases $1 and $2, and restarts the service if it runs. clean_up undoes a failure.
activate_release() {
    old_current=$(read_link current) old_previous=$(read_link previous)
    # A rollback needs the unit that matches the release, and older installers did not keep it.
    if [ -n "$old_current" ] && [ -f "$unit" ]; then
        cp -n "$unit" "$install_directory/$old_current/motord.service" || true
    fi
    ! is_service_started || needs_restart=yes
    is_switching=yes
    select_release "$1" "$2"
    [ -z "$needs_restart" ] || systemctl restart motord.service ||
        exit_with_error "motord.service did not start: see journalctl -u motord"
    is_switching=
}

is_service_started() {
    has_systemd && case $(systemctl is-active motord.service) in
        active | activating | reloading) ;;
        *) false ;;
    esac
}

clean_up() {
    trap '' HUP INT TERM
    if [ -n "$is_switching" ]; then
        echo "install.sh: restoring ${old_current:-the state before the installation}" >&2
        select_release "$old_current" "$old_previous"
        [ -z "$needs_restart" ] || systemctl restart motord.service || true
    fi
    remove_unused_releases
}

# Uses the previous release if the current one predates `motord unpublish`, as after a rollback.
delete_retained_topics() {
    for link in current previous; do
        program=$install_directory/$link/bin/motord
        if "$program" unpublish --help >/dev/null 2>&1; then
            CREDENTIALS_DIRECTORY=$root/etc/credstore "$program" unpublish -c "$config"
            return
        fi
    done
    return 1
}

uninstall() {
    if [ -d "$install_directory" ]; then
        lock_installation
        ! is_service_started || { needs_restart=yes && systemctl stop motord.service; }
        if [ -z "$keep_topics" ] && [ -L "$install_directory/current" ] && [ -e "$config" ] &&
            ! delete_retained_topics; then
            [ -z "$needs_restart" ] || systemctl start motord.service
            exit_with_error "the retained topics were not deleted, so nothing was removed; see --keep-topics"
        fi
    fi
    if has_systemd && [ -f "$unit" ]; then systemctl disable --quiet motord.service; fi
    rm -f "$unit" "$root/etc/sysusers.d/motord.conf" "$root/etc/udev/rules.d/70-motord.rules" \
        "$root/usr/local/bin/motord" "$install_directory/current"
    rm -rf "$install_directory"
    ! has_systemd || systemctl daemon-reload
    echo "Removed motord. Kept the motord account, /etc/motord, /var/lib/motord and any credential."
}

[ -n "$root" ] || [ "$(id -u)" = 0 ] || exit_with_error "root privileges are required: use sudo"
[ -z "$keep_topics" ] || [ "$action" = uninstall ] || exit_with_error "--keep-topics requires --uninstall"
[ -z "$package" ] || [ "$action" = install ] || exit_with_error "--$action does not take a wheel"
is_switching='' needs_restart=''
trap 'exit 1' HUP INT TERM
case $action in
    uninstall)
        uninstall
        exit ;;
    rollback)
        [ -d "$install_directory/previous" ] || exit_with_error "there is no previous release"
        lock_installation
        trap clean_up EXIT
        activate_release "$(read_link previous)" "$(read_link current)"
        echo "Rolled back to $(read_link current)."
        exit ;;
esac

if [ -d "$wheel_directory" ]; then
    (cd "$source_directory" && sha256sum --check --quiet SHA256SUMS) ||
        exit_with_error "the archive does not match SHA256SUMS: copy and extract it again"
    # Not uname: 32-bit Raspberry Pi OS runs on a 64-bit kernel.
    architecture=$(dpkg --print-architecture)
    grep -qxF "$architecture" "$source_directory/ARCHITECTURES" || exit_with_error \
        "this system is $architecture, but the archive is for $(xargs <"$source_directory/ARCHITECTURES")"
fi
if [ -n "$python" ]; then
    # Status 3 is only a warning with --root, which starts no service.
    resolved_path=$(check_python "$python") || { [ $? = 3 ] && [ -n "$root" ]; } ||
        exit_with_error "cannot use $python as Python $python_version. $python_help"
    python=$resolved_path
elif [ ! -d "$wheel_directory" ]; then
    python=$(find_python) ||
        exit_with_error "found no python$python_version that the service can use. $python_help"
fi

mkdir -p "$install_directory/releases"
lock_installation
trap clean_up EXIT

release=$(mktemp -d "$install_directory/releases/$(date +%Y%m%d)-XXXX")
chmod 755 "$release"
echo "Building $release"
if [ -z "$python" ]; then
    # One interpreter per release, so a rollback restores the interpreter too.
    tar --extract --file "$source_directory/python/$architecture.tar" --directory "$release" ||
        exit_with_error "could not extract the interpreter; nothing was changed"
    python=$release/python/bin/python$python_version
    # The service cannot write bytecode caches.
    "$python" -m compileall -q -j 0 "$release/python/lib/python$python_version" ||
        exit_with_error "the archive's interpreter failed on this system; nothing was changed"
fi
"$python" -m venv "$release" || exit_with_error "$python -m venv failed; nothing was changed"
if [ -d "$wheel_directory" ]; then
    for wheel in "$wheel_directory"/motord-*.whl; do package=${package:-$wheel}; done
    export PIP_CONFIG_FILE=/dev/null PIP_FIND_LINKS=
    set -- --no-index --find-links "$wheel_directory"
else
    package=${package:-$source_directory}
    set -- --only-binary numpy,scipy
fi
set -- "$release/bin/python" -m pip install --quiet --no-cache-dir --no-deps "$@"
"$@" --require-hashes --requirement "$source_directory/deploy/requirements.lock" ||
    exit_with_error "pip could not install the locked dependencies; nothing was changed"
"$@" "$package" || exit_with_error "pip could not install $package; nothing was changed"
# The dependencies of uplot-python are omitted deliberately: see excluded.txt.
! "$release/bin/python" -m pip check | grep -v -e '^uplot-python ' -e '^No broken' >&2 ||
    exit_with_error "deploy/requirements.lock does not satisfy $package; nothing was changed"

example_config=$source_directory/deploy/examples/motord.toml
[ -e "$config" ] && checked_config=$config || checked_config=$example_config
"$release/bin/motord" check --config-only -c "$checked_config" ||
    exit_with_error "the new version cannot use $checked_config; nothing was changed"

install -D -m 644 "$source_directory/systemd/motord.service" "$release/motord.service"
install -D -m 644 "$source_directory/systemd/motord.sysusers" "$root/etc/sysusers.d/motord.conf"
install -D -m 644 "$source_directory/deploy/70-motord.rules" "$root/etc/udev/rules.d/70-motord.rules"
[ -e "$config" ] || install -D -m 644 "$example_config" "$config"
systemd-sysusers ${root:+--root "$root"} "$root/etc/sysusers.d/motord.conf"

# Without udevd, as in a container, the rule takes effect when udevd next starts.
if has_systemd && ! { udevadm control --reload &&
    udevadm trigger --subsystem-match usb --attr-match idVendor=09db &&
    udevadm trigger --subsystem-match usb --attr-match idVendor=0957; } 2>/dev/null; then
    echo "install.sh: udev is not running, so USB instruments keep their present permissions" >&2
fi
mkdir -p "$root/usr/local/bin"
ln -sfn "$install_directory/current/bin/motord" "$root/usr/local/bin/motord"

# After an installer was killed between the switch and the restart, `previous` is what runs.
fallback_release=$(read_link current)
if [ -L "$install_directory/previous" ] && is_release_in_use "$(read_link previous)" &&
    ! is_release_in_use "$fallback_release"; then
    fallback_release=$(read_link previous)
fi
# Flush the release before switching the link, so power loss leaves a complete release in use.
sync --file-system "$release"
activate_release "releases/${release##*/}" "$fallback_release"

echo "Installed $("$release/bin/motord" --version)."
[ -L "$install_directory/previous" ] ||
    echo "Next: edit $config, then follow Commissioning in docs/install.md."
