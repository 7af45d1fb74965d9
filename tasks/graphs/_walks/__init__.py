"""Random walks: uniform, weighted, node2vec and struc2vec."""
