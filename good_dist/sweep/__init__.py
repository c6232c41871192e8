"""A search over settings, judged on validation alone, by any number of workers that share a folder."""
