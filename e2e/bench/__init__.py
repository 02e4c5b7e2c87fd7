"""Times procx beside its peers, and on its own. `python -m bench --help` says how."""
