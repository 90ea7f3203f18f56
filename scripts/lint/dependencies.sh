# shellcheck shell=bash
cargo deny --log-level error check licenses bans
cargo machete crates
