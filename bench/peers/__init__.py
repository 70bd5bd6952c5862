"""Times membound beside its peers. docs/peers.md describes the method."""
