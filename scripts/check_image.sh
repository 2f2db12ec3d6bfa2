#!/usr/bin/env bash
# Build the Dockerfile without a Docker engine or a registry, and have the container repair a request.
# Needs root, Debian's buildah and debootstrap, and `make install`. MIRROR names a Debian mirror.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT
export BUILDAH_ISOLATION=chroot
buildah=(buildah --storage-driver vfs --root "$work/storage" --runroot "$work/run")

debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates \
  bookworm "$work/root" ${MIRROR:+"$MIRROR"} >"$work/debootstrap.log" || { tail "$work/debootstrap.log"; exit 1; }
# The build has to trust what this machine trusts, if it reaches packages through a cache.
cp /etc/ssl/certs/ca-certificates.crt "$work/root/etc/ssl/certs/"
base=$("${buildah[@]}" from scratch)
"${buildah[@]}" add -q "$base" "$work/root" / >/dev/null
"${buildah[@]}" config --env PATH=/usr/sbin:/usr/bin --env PIP_CERT=/etc/ssl/certs/ca-certificates.crt "$base"
"${buildah[@]}" commit -q --rm "$base" localhost/base >/dev/null

"${buildah[@]}" build -q --format docker --build-arg BASE=localhost/base -t localhost/chatmend .
container=$("${buildah[@]}" from localhost/chatmend)
.venv/bin/python -m scripts.try_container "$container" "${buildah[@]}"
