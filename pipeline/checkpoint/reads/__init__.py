"""The files, variables and settings that saved results depend on."""
