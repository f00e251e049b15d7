# One image for the coordinator, a site and an analyst. Build it from the project's root:
#   docker build -f deploy/Dockerfile -t causalrff .
# BASE_IMAGE needs only Python 3.11 or later, with venv. BUILD_IMAGE is the same but for any
# settings that pip needs, such as a mirror; nothing of it but the packages reaches the result.
ARG BASE_IMAGE=python:3.11-slim
ARG BUILD_IMAGE=${BASE_IMAGE}

FROM ${BUILD_IMAGE} AS build
ARG INSTALL="/tmp/installer/bin/pip --python /opt/causalrff/bin/python install --no-cache-dir"
# Any value adds what a site needs for differentially private studies, which is large.
ARG PRIVACY=
# Any value adds the build of polars for processors without AVX2.
ARG OLD_CPU=
# Drivers for a site's data: database, statistics, or both with a comma between.
ARG SOURCES=
COPY requirements/runtime.txt requirements/privacy.txt /tmp/
RUN python3 -m venv /tmp/installer && python3 -m venv --without-pip /opt/causalrff \
    && ${INSTALL} --no-deps --no-compile -r /tmp/runtime.txt ${PRIVACY:+-r /tmp/privacy.txt} \
    && find /opt/causalrff -type d -name tests -prune -exec rm -r {} +
COPY . /tmp/project
# The imports prove the installation, and leave byte code for just the modules that are used.
RUN ${INSTALL} "/tmp/project${PRIVACY:+[privacy]}" ${OLD_CPU:+"polars[rtcompat]"} \
    && if [ -n "${SOURCES}" ]; then ${INSTALL} "/tmp/project[${SOURCES}]"; fi \
    && /opt/causalrff/bin/python -c \
    "import causalrff.api, causalrff.cli, causalrff.client.site.daemon, causalrff.server.service.serving"

FROM ${BASE_IMAGE}
# A volume mounted on either folder takes over its owner.
RUN useradd --uid 10001 --user-group --no-log-init --home-dir /var/lib/causalrff causalrff \
    && install -d -m 700 -o causalrff -g causalrff /var/lib/causalrff /var/spool/causalrff
ENV PATH=/opt/causalrff/bin:/usr/local/bin:/usr/bin:/bin LANG=C.UTF-8
USER 10001:10001
WORKDIR /var/lib/causalrff
EXPOSE 7443
ENTRYPOINT ["causalrff"]
CMD ["--help"]
COPY --from=build /opt/causalrff /opt/causalrff
