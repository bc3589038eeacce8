# NOT RUN: this file has not been built with Docker. docs/guides/deploying.md says how to use it.
FROM debian:12-slim AS build
RUN apt-get update && apt-get install -y --no-install-recommends make ca-certificates
COPY . /source
RUN make -C /source wheel

# The wheel brings the libraries that it needs.
FROM python:3.12-slim-bookworm
COPY --from=build /source/dist/ /tmp/dist/
RUN pip install --no-cache-dir /tmp/dist/*.whl && rm -r /tmp/dist \
    && useradd --uid 1000 --create-home tensorwell && install -d -o tensorwell /data
USER 1000
ENV TENSORWELL_STORE=/data/store
VOLUME /data
EXPOSE 9000
ENTRYPOINT ["tensorwell"]
CMD ["serve", "--listen", "0.0.0.0:9000"]
