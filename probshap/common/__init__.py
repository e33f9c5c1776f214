"""Small tools that every layer uses. None knows of Shapley values."""
