"""One module a command. They parse and print; the packages below decide."""
