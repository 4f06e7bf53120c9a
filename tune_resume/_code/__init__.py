"""The user's source and artifacts: recording them, and running the recorded version at a resume.

Pickles refer to most code by name, so a resume needs the modules as they were at the launch. `project`
selects and packs their files. `recorded.Code` then makes a process use them, through an import hook
(`importer`) and redirected reads (`reads`). Modules keep their original paths, so that what a run writes
still lands in the project, where `output` stores it. `usage` tells which packages the code needs.
"""
