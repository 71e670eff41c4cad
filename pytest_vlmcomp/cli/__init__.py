"""The `vlmcomp` command, one module per subcommand."""
