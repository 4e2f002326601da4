"""The few types that every stage passes around: grids, layers, land and demand."""
