"""What the hosting program gives the engine: a store, a clock, and ports to the world."""
