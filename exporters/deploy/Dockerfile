# Build from the repository's root:
#   docker build --file exporters/deploy/Dockerfile --tag kvdoctor .
#   docker build --file exporters/deploy/Dockerfile --target gpu --tag kvdoctor:gpu .
# The base has glibc, because the NVIDIA runtime mounts the driver's libraries into the container.
ARG BASE=python:3.12-slim-bookworm

FROM ${BASE} AS build
COPY pyproject.toml README.md LICENSE /source/
COPY kvdoctor /source/kvdoctor
COPY exporters/kvdoctor_exporters /source/exporters/kvdoctor_exporters
COPY tui/kvdoctor_tui /source/tui/kvdoctor_tui
RUN python -m venv /opt/kvdoctor && /opt/kvdoctor/bin/pip install --no-cache-dir /source

FROM build AS build-gpu
RUN /opt/kvdoctor/bin/pip install --no-cache-dir '/source[gpu]'

FROM ${BASE} AS runtime
ENV PATH=/opt/kvdoctor/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1
USER 65532:65532
EXPOSE 9817
ENTRYPOINT ["kvdoctor"]
CMD ["--help"]

# With torch, for `kvdoctor probe gpu`.
FROM runtime AS gpu
COPY --from=build-gpu /opt/kvdoctor /opt/kvdoctor

FROM runtime
COPY --from=build /opt/kvdoctor /opt/kvdoctor
