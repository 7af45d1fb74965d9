"""The user's interactions, ids and features, checked and numbered."""
