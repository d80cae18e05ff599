"""The `jaxdet-input` command, one file per subcommand."""
