"""Small tools that every layer uses. They are independent of Shapley values."""
