# shellcheck shell=bash
# The official schema, Pyroscope's own client, and ClickHouse. The tests depend on details of each.
pypi opentelemetry-proto==1.46.2 pyroscope-io==1.4.0 chdb==4.6.0
