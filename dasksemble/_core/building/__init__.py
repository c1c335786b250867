"""What `FeatureBuilder` makes of encoded columns and y."""
