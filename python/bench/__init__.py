"""Is awr faster than its peers? One module per case."""
