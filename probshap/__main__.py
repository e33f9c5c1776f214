"""`python -m probshap`."""

from probshap.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
