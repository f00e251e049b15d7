#!/bin/sh
# Builds the image `causalrff`, on BASE_IMAGE if that is set and on the official Python image if not.
# With BASE_IMAGE=debootstrap, or when that image cannot be pulled, it makes a Debian base itself,
# which takes root and debootstrap. The build then needs no network: pip on this machine fetches
# the packages. PRIVACY=yes adds what a site needs for differentially private studies, and
# OLD_CPU=yes what a processor without AVX2 needs.
set -eu
cd "$(dirname "$0")/.."

have() { docker image inspect "$1" >/dev/null 2>&1; }

make_base() {
    if ! command -v debootstrap >/dev/null; then
        echo "No base image. Install debootstrap and run this as root, or set BASE_IMAGE." >&2
        exit 1
    fi
    echo "Making a base image with debootstrap." >&2
    debootstrap --variant=minbase --include=python3,python3-venv bookworm "$work/root" >/dev/null
    tar -C "$work/root" -c --exclude=./etc/resolv.conf --exclude=./etc/hostname \
        --exclude='./var/cache/apt/*' --exclude='./var/lib/apt/lists/*' \
        --exclude='./usr/share/doc/*' --exclude='./usr/share/locale/*' . | docker import - "$1"
}

make_builder() {
    "${PYTHON:-python3}" -m pip download --quiet --dest "$work/builder/wheels" \
        --python-version 3.11 --only-binary :all: -r requirements/runtime.txt hatchling \
        ${PRIVACY:+-r requirements/privacy.txt} ${OLD_CPU:+"polars[rtcompat]"}
    printf 'FROM %s\nCOPY wheels /wheels\nENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels\n' "$base" \
        >"$work/builder/Dockerfile"
    docker build --quiet --tag "$1" "$work/builder"
}

base=${BASE_IMAGE:-python:3.11-slim}
builder=${BUILD_IMAGE:-$base}
if [ -z "${BASE_IMAGE:-}" ] && ! have "$base" && ! docker pull "$base"; then
    base=debootstrap
fi
if [ "$base" = debootstrap ]; then
    work=$(mktemp -d)
    trap 'rm -rf --one-file-system "$work"' EXIT
    base=causalrff-base
    builder=causalrff-builder:$(cat requirements/runtime.txt requirements/privacy.txt | cksum | cut -d' ' -f1)
    builder=$builder${PRIVACY:+-privacy}${OLD_CPU:+-old-cpu}
    have "$base" || make_base "$base"
    have "$builder" || make_builder "$builder"
fi
docker build --file deploy/Dockerfile --tag causalrff \
    --build-arg BASE_IMAGE="$base" --build-arg BUILD_IMAGE="$builder" \
    --build-arg PRIVACY="${PRIVACY:-}" --build-arg OLD_CPU="${OLD_CPU:-}" .
