"""Reads users' own files of nodes, edges and labels."""
