"""Keep the files that a run writes into its project.

A resume runs the recorded project, and must not roll back what the run itself wrote there, such as a cache
or a database. So `watcher` copies such files into the record while the run is alive, and `put_back` writes
the newest versions into the project or its working copy at a resume.
"""
