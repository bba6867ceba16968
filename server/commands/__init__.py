"""The command implementations. `cli` imports them lazily, so that `--help` is fast."""
