"""Results as HTML: the report in `page`, and the notebook display in `notebook`."""
