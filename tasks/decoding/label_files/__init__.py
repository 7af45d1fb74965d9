"""Labels in the files and objects that speech toolkits keep them in."""
