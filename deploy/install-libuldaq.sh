#!/bin/sh
# Builds libuldaq, which the USB-1208FS-Plus needs and Debian does not package, into /usr/local.
set -eu

if [ $# -ne 1 ] || [ ! -f "$1" ]; then
    echo "usage: sudo $0 libuldaq-1.2.1.tar.bz2" >&2
    echo "The file is at https://github.com/mccdaq/uldaq/releases" >&2
    exit 2
fi

build=$(mktemp -d)
trap 'rm -rf "$build"' EXIT

apt-get install --yes bzip2 g++ libusb-1.0-0-dev make
tar --extract --file "$1" --directory "$build" --strip-components 1 --no-same-owner
cd "$build"
./configure
# Only src/: the top level would add a udev rule that opens every MCC device to every user.
make -C src -j 2
make -C src install
ldconfig
