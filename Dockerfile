FROM python:3.11-slim-bookworm AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY app app
COPY services services
COPY models models
COPY migrations migrations
# Build with --build-arg EXTRAS=[dask] to use a cluster.
ARG EXTRAS=""
# pip compiles the bytecode, which the unprivileged user could not write later.
RUN python3 -m venv /opt/metabound \
    && /opt/metabound/bin/pip install --no-cache-dir --compile -c constraints.txt ".${EXTRAS}"

FROM python:3.11-slim-bookworm
COPY --from=build /opt/metabound /opt/metabound
RUN install -d -o 10001 -g 10001 -m 0700 /data
# Kernels are compiled for the host's processor on the first start, and kept under HOME.
ENV PATH=/opt/metabound/bin:$PATH HOME=/data METABOUND_DATA_DIR=/data container=docker
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=10s --start-period=30s \
    CMD ["python3", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/healthz/ready'); exit(c.getresponse().status != 200)"]
CMD ["metabound-server", "serve", "--host", "0.0.0.0", "--port", "8000"]
