"""`transform`: rows of a schema, in a store that keeps its own record of what is written."""
