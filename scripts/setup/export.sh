# shellcheck shell=bash
debian chromium firefox-esr fonts-dejavu-core graphviz valgrind

# Puppeteer and the Firefox Profiler's command line need a newer Node.js than Debian has.
consumers=$TOOLS/consumers
if [ ! -e "$TOOLS/bin/go" ]; then
    micromamba create --quiet --yes --prefix "$consumers" --channel conda-forge go-nocgo 'nodejs>=24'
    ln -sf "$consumers/bin/go" "$TOOLS/bin/go"
    ln -sf "$consumers/bin/node" "$TOOLS/bin/node24"
fi
# Some tests profile Node.js, of any version.
command -v node >/dev/null || ln -sf "$consumers/bin/node" "$TOOLS/bin/node"
# Go compiles its tools on first use.
go tool -n pprof >/dev/null
[ node_modules/.package-lock.json -nt package-lock.json ] || PATH=$consumers/bin:$PATH npm ci --silent --ignore-scripts
