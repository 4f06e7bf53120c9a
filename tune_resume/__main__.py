"""`python -m tune_resume` is the command."""

from tune_resume._cli import main

if __name__ == "__main__":
    main(prog_name="tune-resume")
