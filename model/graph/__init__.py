"""The graph in memory: its nodes, edges, links and labels, and the sampling of neighbourhoods."""
