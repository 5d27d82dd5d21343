"""TOPReward in transformers, for each family of models: the peer of `awr annotate`."""
