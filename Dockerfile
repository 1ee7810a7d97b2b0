# Any glibc image that has Python 3.10 or later, with venv, will do.
ARG BASE=python:3.12-slim

FROM ${BASE} AS build
RUN python3 -m venv /opt/lancefeed
COPY pyproject.toml README.md /src/
COPY protos /src/protos
COPY core /src/core
COPY server /src/server
COPY client /src/client
RUN /opt/lancefeed/bin/pip install --no-cache-dir "/src[images,audio,video]"

FROM ${BASE}
COPY --from=build /opt/lancefeed /opt/lancefeed
RUN install -d -o 10001 -g 10001 /cache
ENV PATH=/opt/lancefeed/bin:/usr/local/bin:/usr/bin:/bin \
    LANCEFEED_ROOT=/data \
    LANCEFEED_HOST=0.0.0.0
USER 10001:10001
EXPOSE 7878 7879
HEALTHCHECK --interval=15s --timeout=10s --start-period=20s \
    CMD ["python", "-m", "lancefeed_server.healthcheck"]
ENTRYPOINT ["lancefeed"]
CMD ["serve"]
