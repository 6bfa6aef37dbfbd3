#!/bin/sh
# Writes broker.crt and broker.key into the current directory, for plants with no CA
# of their own. The first run also makes ca.crt, which every client needs, and ca.key, which should
# be kept offline. Later runs reuse them, so renewing the broker's certificate changes no client.
set -eu

if [ $# -eq 0 ]; then
    echo "usage: $0 NAME_OR_ADDRESS...   (each one by which clients reach the broker)" >&2
    exit 2
fi

names=
for name; do
    case $name in
        *:*) san_type=IP ;;
        *[!0-9.]*) san_type=DNS ;;
        *) san_type=IP ;;
    esac
    names=${names:+$names,}$san_type:$name
done

create_certificate() {
    openssl req -x509 -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256 "$@"
}

[ -e ca.crt ] || create_certificate -days 7300 -subj "/CN=motord plant CA" \
    -keyout ca.key -out ca.crt -addext keyUsage=critical,keyCertSign
create_certificate -days 3650 -subj "/CN=motord broker" -keyout broker.key.new -out broker.crt.new \
    -CA ca.crt -CAkey ca.key -addext basicConstraints=critical,CA:false \
    -addext extendedKeyUsage=serverAuth -addext "subjectAltName=$names"
mv broker.key.new broker.key
mv broker.crt.new broker.crt
