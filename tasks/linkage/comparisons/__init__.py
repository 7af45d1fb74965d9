"""How two values are compared: as the user asks for it, encoded, and measured."""
