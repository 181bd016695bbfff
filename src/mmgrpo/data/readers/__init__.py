"""From files, folders and Hub datasets to records."""
