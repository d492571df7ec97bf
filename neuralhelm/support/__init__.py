"""Users' arrays, memory, devices, threads, seeds, and folders from which a job resumes."""
