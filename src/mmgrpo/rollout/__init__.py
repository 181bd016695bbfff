"""The gateway and the resident runner: everything between a row id and its reward."""
