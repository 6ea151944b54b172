"""The graph in memory: its nodes, edges and classes, and the sampling of neighbourhoods."""
