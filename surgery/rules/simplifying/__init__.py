"""Rules that leave fewer or plainer nodes, whatever the target."""
