# From the top of the repository: docker build -f deploy/Dockerfile -t mobstream:local .

FROM python:3.12-slim AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/mobstream \
    && /opt/mobstream/bin/pip install --no-cache-dir --constraint constraints.txt .
# Compiles the kernels, and fails the build if the installed service does not work.
RUN NUMBA_CACHE_DIR=/opt/mobstream/kernels /opt/mobstream/bin/mobstream demo --exit --devices 20 --days 2 \
    && chmod -R a+rX /opt/mobstream/kernels

FROM python:3.12-slim
RUN groupadd --gid 10001 mobstream \
    && useradd --uid 10001 --gid 10001 --no-log-init --home-dir /nonexistent --shell /usr/sbin/nologin mobstream \
    && install -d -o 10001 -g 10001 -m 0700 /var/lib/mobstream
COPY --from=build /opt/mobstream /opt/mobstream
COPY deploy/entrypoint.sh /opt/mobstream/entrypoint.sh
ENV PATH=/opt/mobstream/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    NUMBA_CACHE_DIR=/tmp/kernels \
    MOBSTREAM_DATA_DIR=/var/lib/mobstream
USER 10001:10001
# With a read-only root, /tmp must be writable too.
VOLUME /var/lib/mobstream
EXPOSE 8750
ENTRYPOINT ["/opt/mobstream/entrypoint.sh"]
CMD ["run"]
