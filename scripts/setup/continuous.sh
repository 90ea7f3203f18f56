# shellcheck shell=bash
# The official schema, Pyroscope's own client, and ClickHouse. The schema is alpha, and so is pinned.
pypi opentelemetry-proto==1.46.2 pyroscope-io chdb
