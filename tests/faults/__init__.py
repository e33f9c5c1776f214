"""Plant faults in the statistics, to show that the tests catch them: `python -m tests.faults`."""
