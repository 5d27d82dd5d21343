"""What every check needs: our binaries, test data, stand-in servers and the form of a result."""
