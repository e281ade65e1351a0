"""The `dida` command."""
