# shellcheck shell=bash
node_modules/.bin/biome ci --error-on-warnings
node_modules/.bin/tsc
