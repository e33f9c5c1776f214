"""Worked studies as Markdown pages, and the script that runs them."""
