"""Does awr compute what its peers compute? One module per case."""
